// Turns an expert's blocks into the bytes that a store keeps (raw, scale4 or packed), and checks and decodes those.
import { crc32c, decodeScale4, encodeScale4 } from '../../drive-workers/blocks.js';
import { isScaleBlock, recodedBlockBytes, scaleBaseOf, type BlockRun } from '../../drive-workers/holder.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { foldZeros, packBlock, packBlocksAsync, unpackBlock } from '../../model/packing/blocks.js';
import { blocksOf, SCALE_BLOCKS, type BlockSet } from '../planner/block-set.js';
import type { Extent } from './extent.js';

export type Encoding = 'raw' | 'scale4' | 'packed';

/** Decoded blocks of one expert, by block number. */
export type Blocks = ReadonlyMap<number, Uint8Array>;

/** An extent that has yet to be given a place, and its blocks as they are to be stored. */
export interface EncodedBlocks extends Omit<Extent, 'expert' | 'offset'> {
  readonly stored: readonly Uint8Array[];
}

export function splitExpert(bytes: Uint8Array, blockBytes: number): Blocks {
  if (bytes.length !== BLOCKS_PER_EXPERT * blockBytes) throw new RangeError(`an expert is ${BLOCKS_PER_EXPERT} blocks`);
  const blockAt = (block: number): Uint8Array => bytes.subarray(block * blockBytes, (block + 1) * blockBytes);
  return new Map(Array.from({ length: BLOCKS_PER_EXPERT }, (_, block) => [block, blockAt(block)]));
}

/** The block with each weight of −0 written as +0, as packing leaves it. */
export function foldedBlock(block: number, bytes: Uint8Array): Uint8Array {
  if (isScaleBlock(block)) return bytes;
  const folded = new Uint8Array(bytes);
  foldZeros(folded);
  return folded;
}

/** Undefined for a block that has to stay raw, because its range is too wide or padding would undo the gain. */
function toScale4(raw: Uint8Array): { stored: Uint8Array; base: number } | undefined {
  const stored = new Uint8Array(recodedBlockBytes(raw.length));
  const base = stored.length < raw.length ? encodeScale4(raw, stored) : -1;
  return base < 0 ? undefined : { stored, base };
}

/** `source` must have all of `blocks`. */
export async function encodeBlocks(source: Blocks, blocks: BlockSet, encoding: Encoding): Promise<EncodedBlocks> {
  const numbers = blocksOf(blocks);
  const stored = numbers.flatMap((block) => source.get(block) ?? []);
  if (stored.length < numbers.length) throw new RangeError('a block to encode is missing');
  const checksums = new Uint32Array(BLOCKS_PER_EXPERT);
  const packedBytes = encoding === 'packed' ? new Uint32Array(BLOCKS_PER_EXPERT) : undefined;
  if (packedBytes) {
    const blockBytes = stored[0].length;
    const packed = new Uint8Array(stored.length * blockBytes);
    const lengths = await packBlocksAsync(Buffer.concat(stored), blockBytes, numbers.map(isScaleBlock), packed);
    lengths.forEach((length, at) => {
      packedBytes[numbers[at]] = length;
      if (length > 0) stored[at] = packed.subarray(at * blockBytes, at * blockBytes + length);
    });
  }
  numbers.forEach((block, at) => (checksums[block] = crc32c(stored[at])));
  const scaleBases = blocksOf(SCALE_BLOCKS).map((block) => {
    const at = numbers.indexOf(block);
    const recoded = encoding === 'scale4' && at >= 0 ? toScale4(stored[at]) : undefined;
    if (recoded) stored[at] = recoded.stored;
    return recoded?.base ?? -1;
  });
  return { blocks, scaleBases, checksums, packedBytes, stored };
}

export const isPackedBlock = (run: BlockRun, block: number): boolean =>
  (run.packedBytes?.[block - run.firstBlock] ?? 0) > 0;

export const matchesChecksum = (run: BlockRun, block: number, bytes: Uint8Array): boolean =>
  !run.checksums || crc32c(bytes) === run.checksums[block - run.firstBlock];

/** Undefined if the block is damaged. A raw block is returned where it lies, not copied. */
export function decodeBlock(
  run: BlockRun,
  block: number,
  stored: Uint8Array,
  blockBytes: number,
): Uint8Array | undefined {
  const base = scaleBaseOf(run.scaleBases, block);
  const isPacked = isPackedBlock(run, block);
  if (base < 0 && !isPacked) return matchesChecksum(run, block, stored) ? stored : undefined;
  const decoded = new Uint8Array(blockBytes);
  if (isPacked) return matchesChecksum(run, block, stored) && unpackBlock(stored, decoded) ? decoded : undefined;
  decoded.set(stored);
  decodeScale4(decoded, base);
  return matchesChecksum(run, block, decoded) ? decoded : undefined;
}

/** The very bytes that `run` stores for this block, made from `bytes`; or undefined if its checksum is of other values. */
export function encodeLike(run: BlockRun, block: number, bytes: Uint8Array): Uint8Array | undefined {
  if (isPackedBlock(run, block)) {
    const room = new Uint8Array(bytes.length);
    const packed = room.subarray(0, packBlock(bytes, isScaleBlock(block), room));
    return matchesChecksum(run, block, packed) ? packed : undefined;
  }
  if (matchesChecksum(run, block, bytes))
    return scaleBaseOf(run.scaleBases, block) < 0 ? bytes : toScale4(bytes)?.stored;
  // A raw block that was copied from a packed store has its zeros folded.
  const folded = foldedBlock(block, bytes);
  return matchesChecksum(run, block, folded) ? folded : undefined;
}
