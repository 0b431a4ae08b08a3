// Reads an expert's blocks from any holder with no drive threads, and sorts the sound ones from the damaged.
import { blockOffset, type BlockRun, type Holder } from '../../drive-workers/holder.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { blocksOf, hasBlock, rangeSet, rangesOf, unionOf, type BlockSet } from '../planner/block-set.js';
import { decodeBlock, encodeLike, type Blocks } from './block-codec.js';
import { isUnanswered, RangeSource } from './range-source.js';

export const blocksOfRun = ({ firstBlock, blocks }: BlockRun): BlockSet => rangeSet(firstBlock, blocks);

export const heldBy = (holder: Holder, layer: number, expert: number): BlockSet =>
  unionOf(holder.locate(layer, expert).map(blocksOfRun));

export const numbersOf = (blocks: Blocks): BlockSet => unionOf([...blocks.keys()].map((block) => rangeSet(block, 1)));

/** The runs with checksums that any of `holders` has of an expert. A copy that has none is compared with these. */
export const recordedRuns = (holders: readonly Holder[], layer: number, expert: number): BlockRun[] =>
  holders.flatMap((holder) => holder.locate(layer, expert)).filter(({ checksums }) => checksums);

/** Whether `bytes` hold the values on record for this block. True too if nothing is on record. */
export function agreesWith(recorded: readonly BlockRun[], block: number, bytes: Uint8Array): boolean {
  const runs = recorded.filter((run) => hasBlock(blocksOfRun(run), block));
  return runs.length === 0 || runs.some((run) => encodeLike(run, block, bytes));
}

export class BlockReader {
  readonly #source: RangeSource;
  readonly #blockBytes: number;

  constructor({ blockBytes, expertBytes }: ExpertGeometry) {
    this.#source = new RangeSource(expertBytes);
    this.#blockBytes = blockBytes;
  }

  /** Which of the `wanted` blocks in `runs` can be read and match their checksums, or else agree with `recorded`. */
  async check(runs: readonly BlockRun[], wanted: BlockSet, recorded: readonly BlockRun[] = []): Promise<BlockSet> {
    let sound = 0n;
    await this.#scan(runs, wanted, recorded, (block) => (sound |= rangeSet(block, 1)));
    return sound;
  }

  /** The blocks that `check` finds, decoded. */
  async read(runs: readonly BlockRun[], wanted: BlockSet, recorded: readonly BlockRun[] = []): Promise<Blocks> {
    const blocks = new Map<number, Uint8Array>();
    // A raw block lies in the source's shared memory, which the next read reuses.
    const keep = (block: number, bytes: Uint8Array): unknown =>
      blocks.set(block, bytes.buffer instanceof SharedArrayBuffer ? new Uint8Array(bytes) : bytes);
    await this.#scan(runs, wanted, recorded, keep);
    return blocks;
  }

  close(): void {
    this.#source.close();
  }

  async #scan(
    runs: readonly BlockRun[],
    wanted: BlockSet,
    recorded: readonly BlockRun[],
    onSound: (block: number, bytes: Uint8Array) => unknown,
  ): Promise<void> {
    for (const run of runs) {
      const startOf = (block: number): number => blockOffset(run, block, this.#blockBytes);
      const readRange = (first: number, count: number): Promise<void> => {
        const offset = startOf(first);
        return this.#source.read({ file: run.file, offset, length: startOf(first + count) - offset }, (bytes) => {
          for (let block = first; block < first + count; block++) {
            const stored = bytes.subarray(startOf(block) - offset, startOf(block + 1) - offset);
            const decoded = decodeBlock(run, block, stored, this.#blockBytes);
            if (decoded && (run.checksums ?? agreesWith(recorded, block, decoded))) onSound(block, decoded);
          }
        });
      };
      for (const { first, count } of rangesOf(blocksOfRun(run) & wanted)) {
        if ((await faultOf(readRange(first, count))) === undefined) continue;
        // One bad sector or a short file fails a whole read, and the blocks beside it may be the last copies.
        for (const block of blocksOf(rangeSet(first, count))) {
          if (isUnanswered(await faultOf(readRange(block, 1)))) break;
        }
      }
    }
  }
}

const faultOf = (reading: Promise<void>): Promise<unknown> => reading.catch((error: unknown) => error);

export async function withBlockReader<Result>(
  geometry: ExpertGeometry,
  use: (reader: BlockReader) => Promise<Result>,
): Promise<Result> {
  const reader = new BlockReader(geometry);
  return use(reader).finally(() => reader.close());
}
