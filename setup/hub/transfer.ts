// Fetches files in chunks on several connections. Each worker holds one chunk, which is all that a kill can lose.
import { readRange } from '../../support/files.js';
import { sum } from '../../support/units.js';
import type { HubClient } from './client.js';
import type { ReleaseFile } from '../install/manifest.js';
import type { Span } from './part-file.js';
import { RemoteFile } from './remote-file.js';

const MIN_CHUNK_BYTES = 128 << 10;
const MAX_CHUNK_BYTES = 16 << 20;
/** With the growing waits between them, this many retries last about three minutes. */
const RETRIES = 13;

export interface ByteSource {
  read(offset: number, target: Uint8Array): Promise<void>;
}

/** A file on this machine that holds a released file's bytes from `start` on. */
export const copyFrom = (path: string, start = 0): ByteSource => ({
  read: async (offset, target) => target.set(await readRange(path, offset - start, target.length)),
});

/** A byte range of a remote file that is stored with one write: a chunk of a tensor, or an expert. */
export interface Piece extends Span {
  /** Once this resolves, the piece is no longer missing, whatever becomes of the process. */
  write(bytes: Uint8Array): Promise<unknown>;
  /** Where to read this piece from, if not from the file's own source. */
  readonly source?: ByteSource;
}

export interface Download {
  readonly file: ReleaseFile;
  readonly url: string;
  /** A copy on this machine, to read in place of `url`. */
  readonly copy?: string;
  begin(source: ByteSource): Promise<{
    /** The pieces to fetch, in file order. */
    readonly missing: readonly Piece[];
    /** How many of this file's bytes the install needs, whether they are stored yet or not. */
    readonly wantedBytes: number;
    /** Called when no piece is missing, while later files are being fetched. */
    readonly finish: () => Promise<void>;
  }>;
}

export interface TransferOptions {
  readonly workers: number;
  readonly chunkBytes: number;
  /** Reports bytes that have been stored, or were found to be there already. */
  readonly onStored: (bytes: number) => void;
}

/** Small models get small chunks, so that their files too are shared among the workers. */
export function chunkBytesFor(files: readonly ReleaseFile[]): number {
  const largest = Math.max(0, ...files.map((file) => file.bytes));
  return Math.min(MAX_CHUNK_BYTES, Math.max(MIN_CHUNK_BYTES, Math.ceil(largest / 64)));
}

/** Joins adjacent pieces into one request, up to `chunkBytes`. */
export function chunksOf(pieces: readonly Piece[], chunkBytes: number): Piece[][] {
  const chunks: Piece[][] = [];
  for (const piece of pieces) {
    const chunk = chunks.at(-1) ?? [];
    const last = chunk.at(-1);
    const follows = last && last.source === piece.source && last.offset + last.bytes === piece.offset;
    if (follows && piece.offset + piece.bytes - chunk[0].offset <= chunkBytes) chunk.push(piece);
    else chunks.push([piece]);
  }
  return chunks;
}

interface Job {
  readonly source: ByteSource;
  readonly chunk: readonly Piece[];
  readonly onDone: () => void;
}

async function work(jobs: AsyncIterable<Job>, onStored: TransferOptions['onStored']): Promise<void> {
  let buffer = Buffer.alloc(0);
  for await (const { source, chunk, onDone } of jobs) {
    const [first] = chunk;
    const length = sum(chunk.map((piece) => piece.bytes));
    if (buffer.length < length) buffer = Buffer.allocUnsafeSlow(length);
    const bytes = buffer.subarray(0, length);
    await (first.source ?? source).read(first.offset, bytes);
    for (const piece of chunk) {
      const start = piece.offset - first.offset;
      await piece.write(bytes.subarray(start, start + piece.bytes));
    }
    onStored(length);
    onDone();
  }
}

export async function transfer(
  hub: HubClient,
  downloads: readonly Download[],
  options: TransferOptions,
): Promise<void> {
  const stop = new AbortController();
  const fail = (error: unknown): void => stop.abort(error);
  const retryPolicy = { retries: RETRIES, signal: stop.signal, onWarning: hub.onWarning };
  const finishing: Promise<void>[] = [];

  async function* allJobs(): AsyncGenerator<Job> {
    for (const download of downloads) {
      const remote = new RemoteFile(hub, download.url, download.file.bytes, retryPolicy);
      const source = download.copy === undefined ? remote : copyFrom(download.copy);
      const { missing, wantedBytes, finish } = await download.begin(source);
      options.onStored(wantedBytes - sum(missing.map((piece) => piece.bytes)));
      const chunks = chunksOf(missing, options.chunkBytes);
      const end = (): void => {
        finishing.push(Promise.all([remote.close(), finish()]).then(() => undefined, fail));
      };
      let left = chunks.length;
      if (left === 0) end();
      for (const chunk of chunks) {
        if (stop.signal.aborted) return;
        yield { source, chunk, onDone: () => (--left === 0 ? end() : undefined) };
      }
    }
  }

  const jobs = allJobs();
  await Promise.all(Array.from({ length: options.workers }, () => work(jobs, options.onStored).catch(fail)));
  await Promise.all(finishing);
  stop.signal.throwIfAborted();
}
