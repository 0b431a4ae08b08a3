// Packs one matrix of the spine from its released bytes, and checksums packed bytes block by block.
import { availableParallelism } from 'node:os';
import { crc32c } from '../../drive-workers/blocks.js';
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { ioAddon } from '../../drive-workers/sources/io-addon.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { packWeightsAsync } from '../../model/packing/weights.js';
import type { PackedLocation, TensorLocation } from '../../model/types.js';

export const checksumBlocks = (bytes: Uint8Array, blockBytes: number): Uint32Array =>
  Uint32Array.from({ length: Math.ceil(bytes.length / blockBytes) }, (_, block) =>
    crc32c(bytes.subarray(block * blockBytes, (block + 1) * blockBytes)),
  );

/** `bytes` are whole blocks of the packed matrix, from `firstBlock` on. */
export function matchesChecksums(
  { checksums, blockBytes }: Pick<PackedLocation, 'checksums' | 'blockBytes'>,
  bytes: Uint8Array,
  firstBlock = 0,
): boolean {
  return checksumBlocks(bytes, blockBytes).every((checksum, block) => checksum === checksums[firstBlock + block]);
}

/** Lends `use` aligned memory, and gives it back to the system at once: it may be gigabytes. */
export async function withScratch<Result>(
  bytes: number,
  use: (scratch: Uint8Array) => Promise<Result>,
): Promise<Result> {
  const scratch = allocateAligned(RangeReader.spanBytes(bytes));
  try {
    return await use(scratch);
  } finally {
    ioAddon().dropPages(scratch);
  }
}

/** Resolves to the packed length, or to 0 if the matrix does not shrink or does not fit in `into`. */
export function packMatrix(reader: RangeReader, source: TensorLocation, into: Uint8Array): Promise<number> {
  return withScratch(source.bytes, async (scratch) => {
    const lead = await reader.read(source.file, source.offset, source.bytes, scratch);
    return packWeightsAsync(scratch.subarray(lead, lead + source.bytes), into, availableParallelism());
  });
}
