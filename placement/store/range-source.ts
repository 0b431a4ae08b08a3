// Reads byte ranges of a path, past the page cache, or of a URL, for measuring, copying and verifying.
import { dirname } from 'node:path';
import { BufferLost } from '../../drive-workers/drive-protocol.js';
import { blockOffset, isUrl, type BlockRun } from '../../drive-workers/holder.js';
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { readSlice, Unreachable } from '../../drive-workers/sources/read-location.js';
import { UserError } from '../../support/errors.js';

/** After this many reads in a row without an answer, a folder is not asked again: each one waits out a deadline. */
const MAX_UNANSWERED = 16;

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

/** Whether a read failed because its drive hangs or is down, so that trying it in smaller pieces is no use. */
export const isUnanswered = (error: unknown): boolean => error instanceof Unreachable || error instanceof BufferLost;

type Use<Result> = (bytes: Uint8Array) => Result;

export class RangeSource {
  readonly #reader = new RangeReader();
  readonly #freeSpans: Uint8Array[] = [];
  readonly #unanswered = new Map<string, number>();

  constructor(private readonly maxBytes: number) {}

  /** The bytes are valid only during `use`. */
  async read<Result>(range: FileRange, use: Use<Result>): Promise<Result> {
    const folder = dirname(range.file);
    const unanswered = (): number => this.#unanswered.get(folder) ?? 0;
    if (unanswered() >= MAX_UNANSWERED) throw new Unreachable(`cannot read ${folder}: it has stopped answering`);
    try {
      const result = await (isUrl(range.file) ? readUrl(range, use) : this.#readFile(range, use));
      this.#unanswered.delete(folder);
      return result;
    } catch (error) {
      if (isUnanswered(error)) this.#unanswered.set(folder, unanswered() + 1);
      throw error;
    }
  }

  close(): void {
    this.#reader.close();
  }

  async #readFile<Result>({ file, offset, length }: FileRange, use: Use<Result>): Promise<Result> {
    const span = this.#freeSpans.pop() ?? allocateAligned(RangeReader.spanBytes(this.maxBytes));
    const at = await this.#reader.read(file, offset, length, span).catch((error: unknown) => {
      // A read that is blocked in the kernel may still write to its memory.
      if (!(error instanceof BufferLost)) this.#freeSpans.push(span);
      throw error;
    });
    this.#freeSpans.push(span);
    return use(span.subarray(at, at + length));
  }
}

async function readUrl<Result>({ file, offset, length }: FileRange, use: Use<Result>): Promise<Result> {
  const slice = await readSlice(file, offset, length);
  if (!slice) throw new UserError(`cannot read ${file}: it does not exist`);
  return use(slice.bytes);
}

export async function withRangeSource<Result>(
  maxBytes: number,
  use: (source: RangeSource) => Promise<Result>,
): Promise<Result> {
  const source = new RangeSource(maxBytes);
  return use(source).finally(() => source.close());
}
