// Reads byte ranges of a path, past the page cache, or of a URL, for measuring and verifying.
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { blockOffset, isUrl, type BlockRun } from '../../drive-workers/holder.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { readSlice } from '../../drive-workers/sources/read-location.js';
import { UserError } from '../../support/errors.js';

export interface FileRange {
  readonly file: string;
  readonly offset: number;
  readonly length: number;
}

export const rangeOfRun = (run: BlockRun, blockBytes: number): FileRange => ({
  file: run.file,
  offset: run.offset,
  length: blockOffset(run, run.firstBlock + run.blocks, blockBytes) - run.offset,
});

/** The bytes stay valid until the next call. */
export type ReadRange = (range: FileRange) => Promise<Uint8Array>;

/** Runs `lanes` copies of `work` side by side, each with memory of its own. */
export async function withParallelReads(
  lanes: number,
  maxBytes: number,
  work: (read: ReadRange) => Promise<unknown>,
): Promise<void> {
  const reader = new RangeReader();
  const running = Array.from({ length: lanes }, () => {
    const span = allocateAligned(RangeReader.spanBytes(maxBytes));
    return work(async ({ file, offset, length }) => {
      if (isUrl(file)) {
        const slice = await readSlice(file, offset, length);
        if (!slice) throw new UserError(`cannot read ${file}: it does not exist`);
        return slice.bytes;
      }
      const at = await reader.read(file, offset, length, span);
      return span.subarray(at, at + length);
    });
  });
  await Promise.allSettled(running);
  reader.close();
  await Promise.all(running);
}
