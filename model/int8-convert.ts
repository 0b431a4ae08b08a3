// Makes the row-int8 spine. Each file appears whole or not at all, so a conversion that was killed resumes.
import { createWriteStream } from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { makeFolder, readRange, requireFreeSpace, withFile } from '../support/files.js';
import { int8Folders, int8Location, isConverted, isQuantized, type Int8Tensor } from './int8-spine.js';
import { listFolder, mayWriteIn } from './layout.js';
import { quantizeRows } from './quantize.js';
import type { Checkpoint, TensorLocation } from './types.js';

const CHUNK_BYTES = 8 << 20;
const PARTIAL = /\.(i8|sc)\.\d+\.part$/;

export interface Int8Options {
  /** deltafin's home, for a checkpoint that cannot or should not be written to. */
  readonly fallbackFolder: string;
  /** False converts again what is already there. */
  readonly resume?: boolean;
  /** Progress counts bytes of the BF16 source. */
  readonly onProgress?: (done: number, total: number) => void;
}

export interface Int8Result {
  readonly folder: string;
  readonly tensors: number;
  /** How many of them this run made. */
  readonly converted: number;
  readonly bytes: number;
}

async function writeWhole(path: string, chunks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>): Promise<void> {
  const partial = `${path}.${process.pid}.part`;
  try {
    await pipeline(chunks, createWriteStream(partial, { highWaterMark: CHUNK_BYTES }));
    await withFile(partial, (file) => file.sync());
    await rename(partial, path);
  } finally {
    await rm(partial, { force: true });
  }
}

async function convertTensor(
  source: TensorLocation,
  target: Int8Tensor,
  onRead: (bytes: number) => void,
): Promise<void> {
  const [rows, cols] = source.shape;
  const rowBytes = source.bytes / rows;
  const step = Math.ceil(CHUNK_BYTES / rowBytes);
  const scales = new Uint16Array(rows);
  async function* quantized(): AsyncGenerator<Uint8Array> {
    for (let row = 0; row < rows; row += step) {
      const bytes = await readRange(source.file, source.offset + row * rowBytes, Math.min(step, rows - row) * rowBytes);
      const chunk = quantizeRows(new Uint16Array(bytes.buffer), cols);
      scales.set(chunk.scales, row);
      onRead(bytes.length);
      yield new Uint8Array(chunk.values.buffer);
    }
  }
  // Old scales must not outlive their values.
  await rm(target.scales.file, { force: true });
  await writeWhole(target.file, quantized());
  await writeWhole(target.scales.file, [new Uint8Array(scales.buffer)]);
}

export async function convertSpineToInt8(checkpoint: Checkpoint, options: Int8Options): Promise<Int8Result> {
  const { resume = true, onProgress } = options;
  const [beside, fallback] = int8Folders(checkpoint, options.fallbackFolder);
  const sources = [...checkpoint.spine].filter(([name, source]) => isQuantized(name, source));
  const jobsIn = (folder: string) =>
    sources.map(([name, source]) => ({ source, target: int8Location(folder, name, source) }));
  const pendingIn = (folder: string) =>
    jobsIn(folder).filter(({ source, target }) => !resume || !isConverted(target, source));
  const folder = (await mayWriteIn(checkpoint.root)) || pendingIn(beside).length === 0 ? beside : fallback;
  const pending = pendingIn(folder);
  const sizeOf = (jobs: typeof pending): number =>
    jobs.reduce((bytes, { target }) => bytes + target.bytes + target.scales.bytes, 0);

  if (pending.length > 0) {
    const tensors = dirname(pending[0].target.file);
    makeFolder(tensors);
    for (const name of listFolder(tensors)) if (PARTIAL.test(name)) await rm(join(tensors, name), { force: true });
    if (resume) await requireFreeSpace(tensors, sizeOf(pending));
  }
  const total = pending.reduce((bytes, { source }) => bytes + source.bytes, 0);
  let done = 0;
  for (const { source, target } of pending) {
    await convertTensor(source, target, (bytes) => onProgress?.((done += bytes), total));
  }
  return { folder, tensors: sources.length, converted: pending.length, bytes: sizeOf(jobsIn(folder)) };
}
