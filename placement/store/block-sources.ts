// Gathers sound blocks of an expert from several drives, taking each block from the first drive that has it.
import { setTimeout as sleep } from 'node:timers/promises';
import { isUrl, type Drive } from '../../drive-workers/holder.js';
import { UserError } from '../../support/errors.js';
import { countOf, unionOf, type BlockSet } from '../planner/block-set.js';
import type { Blocks } from './block-codec.js';
import { heldBy, numbersOf, recordedRuns, type BlockReader } from './block-reader.js';

export type ExpertId = readonly [layer: number, expert: number];

/** Lower is better: drives with checksums before those without, local ones before URLs, and reserves last. */
const rankOf = ({ path, holder, reserve }: Drive): number =>
  4 * Number(reserve ?? false) + 2 * Number(!holder.verified) + Number(isUrl(path));

export class BlockSources {
  /** When each drive that has a `limit` may next be read, on `performance.now()`. */
  readonly #freeAt = new Map<Drive, number>();
  /** For each expert, a drive without checksums whose copy could not be used. */
  readonly #rejected = new Map<string, string>();

  constructor(
    readonly drives: readonly Drive[],
    private readonly reader: BlockReader,
    private readonly blockBytes: number,
  ) {}

  /** The blocks that some drive claims to hold. Nothing is read. */
  held(layer: number, expert: number): BlockSet {
    return unionOf(this.drives.map(({ holder }) => heldBy(holder, layer, expert)));
  }

  /** As many of the `wanted` blocks as have a sound copy. */
  async read(layer: number, expert: number, wanted: BlockSet): Promise<Blocks> {
    const { drives } = this;
    const holders = drives.map(({ holder }) => holder);
    const recorded = recordedRuns(holders, layer, expert);
    const found = new Map<number, Uint8Array>();
    // Equally good drives take turns to be first, which spreads the reads.
    const inTurn = drives.map((_, at) => drives[(at + expert) % drives.length]);
    for (const drive of inTurn.sort((a, b) => rankOf(a) - rankOf(b))) {
      const asked = wanted & heldBy(drive.holder, layer, expert);
      if (asked === 0n) continue;
      await this.#pace(drive, countOf(asked) * this.blockBytes);
      const blocks = await this.reader.read(drive.holder.locate(layer, expert), asked, recorded);
      for (const [block, bytes] of blocks) found.set(block, bytes);
      wanted &= ~numbersOf(blocks);
      if ((asked & wanted) !== 0n && !drive.holder.verified) this.#rejected.set(`${layer} ${expert}`, drive.path);
    }
    return found;
  }

  /** The error for experts of which some block has no sound copy. */
  lostError(lost: readonly ExpertId[]): UserError {
    const [[layer, expert]] = lost;
    const others = lost.length > 1 ? ` and ${lost.length - 1} more` : '';
    const name = `expert ${expert} of layer ${layer}${others}`;
    const rejected = this.#rejected.get(`${layer} ${expert}`);
    if (rejected !== undefined) {
      return new UserError(
        `the copy of ${name} on ${rejected} cannot be read or does not match the checksums on record; ` +
          'check the model with "deltafin doctor --deep", or name another copy with --from',
      );
    }
    const searched = this.drives.length > 0 ? ` on ${this.drives.map(({ path }) => path).join(', ')}` : '';
    return new UserError(
      `there is no sound copy of ${name}${searched}; name one with --from, or download it with "deltafin setup --repair"`,
    );
  }

  async #pace(drive: Drive, bytes: number): Promise<void> {
    if (drive.limit === undefined) return;
    const now = performance.now();
    const freeAt = Math.max(now, this.#freeAt.get(drive) ?? 0) + (1000 * bytes) / drive.limit;
    this.#freeAt.set(drive, freeAt);
    await sleep(freeAt - now);
  }
}
