// Rereads everything that a plan's drives hold, past the page cache, and finds what is missing or wrong.
import { blockOffset, type BlockRun, type Holder } from '../../drive-workers/holder.js';
import { messageOf } from '../../support/errors.js';
import { BLOCKS_PER_EXPERT, expertIndex } from '../../model/expert-geometry.js';
import { formatBytes, sum } from '../../support/units.js';
import type { SourceOptions } from './apply-sources.js';
import { countOf, rangeSet, type BlockSet } from '../planner/block-set.js';
import { openCopy } from './copies.js';
import { everyExpert, heldBlocks, plannedBlocks, type Plan } from '../planner/plan.js';
import { withParallelReads, rangeOfRun, type ReadRange } from './range-source.js';
import { damagedBlocks } from './extent.js';
import { expectedModel, findMounts, refuseOtherPlan, type Mount } from './open.js';
import type { OnProgress } from './placement-writer.js';
import type { Holdings } from './room-check.js';
import { Store } from './store.js';
import { heldBy } from '../planner/survey.js';
import { textTable } from '../../support/text-table.js';

const LANES = 4;

/** What was found on one drive. Amounts are counts of blocks. */
export interface DriveCheck {
  readonly location: string;
  /** Why the drive could not be opened. */
  readonly fault?: string;
  sound: number;
  /** Read, but with no checksum on any drive to compare with. */
  unverified: number;
  missing: number;
  /** By `expertIndex`. */
  readonly damaged: Map<number, BlockSet>;
}

type Opened = { holder: Holder; fault?: undefined } | { holder?: undefined; fault: string };

async function openHolder(plan: Plan, mount: Mount, drive: number, options: SourceOptions): Promise<Opened> {
  try {
    if (mount.store) return { holder: await Store.open(mount.store) };
    if (plan.drives[drive].kind === 'store') return { fault: mount.fault ?? 'it has no store' };
    return { holder: (await openCopy(mount, options.checkpoint, options.onWarning)).holder };
  } catch (error) {
    return { fault: messageOf(error) };
  }
}

/** A copy has no checksums of its own, so it is held to those of the stores. */
function knownChecksums(runs: readonly BlockRun[]): { blocks: BlockSet; checksums: Uint32Array } {
  const known = { blocks: 0n, checksums: new Uint32Array(BLOCKS_PER_EXPERT) };
  for (const { firstBlock, blocks, checksums } of runs) {
    if (!checksums) continue;
    known.blocks |= rangeSet(firstBlock, blocks);
    known.checksums.set(checksums, firstBlock);
  }
  return known;
}

/** After a failed read it tries each block alone, since one bad sector or a short file fails a whole read. */
async function readAroundErrors(
  read: ReadRange,
  run: BlockRun,
  blockBytes: number,
): Promise<{ bytes: Uint8Array; unread: BlockSet }> {
  const whole = rangeOfRun(run, blockBytes);
  try {
    return { bytes: await read(whole), unread: 0n };
  } catch {
    const result = { bytes: new Uint8Array(whole.length), unread: 0n };
    for (let block = run.firstBlock; block < run.firstBlock + run.blocks; block += 1) {
      const offset = blockOffset(run, block, blockBytes);
      await read(rangeOfRun({ ...run, firstBlock: block, blocks: 1, offset }, blockBytes)).then(
        (bytes) => result.bytes.set(bytes, offset - run.offset),
        () => (result.unread |= rangeSet(block, 1)),
      );
    }
    return result;
  }
}

class Verifier {
  private done = 0;
  private readonly total: number;

  constructor(
    private readonly plan: Plan,
    private readonly holders: readonly (Holder | undefined)[],
    private readonly onProgress?: OnProgress,
  ) {
    this.total = sum(heldBlocks(plan));
  }

  async check(drive: number, check: DriveCheck): Promise<DriveCheck> {
    const experts = everyExpert(this.plan.geometry);
    const { blockBytes, expertBytes } = this.plan.geometry;
    await withParallelReads(LANES, expertBytes, async (read) => {
      for (let next = experts.next(); !next.done; next = experts.next()) {
        const [layer, expert] = next.value;
        const holder = this.holders[drive];
        const planned = plannedBlocks(this.plan, drive, layer, expert);
        check.missing += countOf(holder ? planned & ~heldBy(holder, layer, expert) : planned);
        for (const run of holder?.locate(layer, expert) ?? []) await this.checkRun(read, layer, expert, run, check);
        this.onProgress?.((this.done += countOf(planned)) * blockBytes, this.total * blockBytes);
      }
    });
    return check;
  }

  private async checkRun(
    read: ReadRange,
    layer: number,
    expert: number,
    run: BlockRun,
    check: DriveCheck,
  ): Promise<void> {
    const { geometry } = this.plan;
    const known = knownChecksums(
      run.checksums ? [run] : this.holders.flatMap((holder) => holder?.locate(layer, expert) ?? []),
    );
    const blocks = rangeSet(run.firstBlock, run.blocks);
    const { bytes, unread } = await readAroundErrors(read, run, geometry.blockBytes);
    const scaleBases = Array.from(run.scaleBases ?? [-1, -1, -1]);
    const wrong = damagedBlocks({ blocks, scaleBases, checksums: known.checksums }, bytes, geometry.blockBytes);
    const damaged = (wrong & known.blocks) | unread;
    const index = expertIndex(geometry, layer, expert);
    if (damaged !== 0n) check.damaged.set(index, damaged | (check.damaged.get(index) ?? 0n));
    check.sound += countOf(blocks & known.blocks & ~damaged);
    check.unverified += countOf(blocks & ~known.blocks & ~damaged);
  }
}

export async function verifyPlan(plan: Plan, options: SourceOptions, onProgress?: OnProgress): Promise<DriveCheck[]> {
  refuseOtherPlan(plan, options.checkpoint);
  const mounts = await findMounts(plan, expectedModel(options.checkpoint));
  const opened = await Promise.all(mounts.map((mount, drive) => openHolder(plan, mount, drive, options)));
  const holders = opened.map(({ holder }) => holder);
  const verifier = new Verifier(plan, holders, onProgress);
  return Promise.all(
    mounts.map(({ location }, drive) => {
      const { fault } = opened[drive];
      return verifier.check(drive, { location, fault, sound: 0, unverified: 0, missing: 0, damaged: new Map() });
    }),
  );
}

export const isFaulty = ({ missing, damaged }: DriveCheck): boolean => missing > 0 || damaged.size > 0;

/** The damage that can be rewritten: copies are never written. */
export const repairable =
  (plan: Plan, checks: readonly DriveCheck[]): Holdings =>
  (drive, layer, expert) =>
    plan.drives[drive].kind === 'store'
      ? (checks[drive].damaged.get(expertIndex(plan.geometry, layer, expert)) ?? 0n)
      : 0n;

export function describeChecks({ geometry }: Plan, checks: readonly DriveCheck[]): string {
  const { blockBytes, firstLayer, expertsPerLayer } = geometry;
  const rows = checks.map(({ location, sound, unverified, missing, damaged }) => [
    location,
    ...[sound, unverified, sum([...damaged.values()].map(countOf)), missing].map((blocks) =>
      formatBytes(blocks * blockBytes),
    ),
  ]);
  const notes = checks.flatMap(({ fault, damaged }, drive) => {
    if (fault !== undefined) return `Drive ${drive + 1} was not read: ${fault}.\n`;
    if (damaged.size === 0) return [];
    const first = [...damaged.keys()].reduce((a, b) => Math.min(a, b));
    const name = `expert ${first % expertsPerLayer} of layer ${firstLayer + Math.floor(first / expertsPerLayer)}`;
    return `Drive ${drive + 1} has damage in ${name}${damaged.size > 1 ? ` and ${damaged.size - 1} more` : ''}.\n`;
  });
  return `${textTable(['Drive', 'Sound', 'Unverified', 'Damaged', 'Missing'], rows)}\n${notes.join('')}`;
}
