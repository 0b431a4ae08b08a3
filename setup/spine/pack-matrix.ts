// Packs one matrix and describes the result, for the packed copy and for benchmarks that keep their own files.
import { writeFile } from 'node:fs/promises';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { checksumBlocks, packMatrix, withScratch } from '../../gpu-worker/weights/matrix-packer.js';
import type { PackedLocation, TensorLocation } from '../../model/types.js';

/** Hands the packed bytes to `keep`. They are empty for a matrix that does not shrink. */
export function packAndKeep(
  reader: RangeReader,
  tensor: TensorLocation,
  blockBytes: number,
  keep: (packed: Uint8Array) => Promise<void> | undefined,
): Promise<Pick<PackedLocation, 'bytes' | 'checksums'>> {
  return withScratch(tensor.bytes, async (scratch) => {
    const packed = scratch.subarray(0, await packMatrix(reader, tensor, scratch));
    const keeping = keep(packed);
    const checksums = checksumBlocks(packed, blockBytes);
    await keeping;
    return { bytes: packed.length, checksums };
  });
}

/** Packs a matrix into a file of its own. Resolves to undefined for one that does not shrink. */
export async function writePackedMatrix(
  tensor: TensorLocation,
  file: string,
  blockBytes: number,
): Promise<PackedLocation | undefined> {
  const reader = new RangeReader();
  try {
    const packed = await packAndKeep(reader, tensor, blockBytes, (bytes) => writeFile(file, bytes));
    return packed.bytes > 0 ? { ...packed, file, offset: 0, blockBytes } : undefined;
  } finally {
    reader.close();
  }
}
