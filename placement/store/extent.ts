// Where an extent's blocks lie. An extent is some blocks of one expert, back to back in a data file in ascending order.
import { ALIGNMENT, recodedBlockBytes, scaleBaseOf, type BlockRun } from '../../drive-workers/holder.js';
import { sum } from '../../support/units.js';
import { blocksOf, rangeSet, rangesOf, type BlockSet } from '../planner/block-set.js';

const PACKED_ALIGNMENT = 16;

export interface Extent {
  readonly expert: number;
  readonly blocks: BlockSet;
  readonly offset: number;
  /** For each matrix, the base of its scale4 block, or -1. */
  readonly scaleBases: readonly number[];
  /** CRC32C by block number: of the stored bytes if the block is packed, and otherwise of the block as released. */
  readonly checksums: Uint32Array;
  /** Only in a packed layer: by block number, the packed length, or 0 for a block that would not shrink. */
  readonly packedBytes?: Uint32Array;
}

function bytesOf({ scaleBases, packedBytes }: Extent, blocks: BlockSet, blockBytes: number): number {
  const unpacked = (block: number): number =>
    scaleBaseOf(scaleBases, block) < 0 ? blockBytes : recodedBlockBytes(blockBytes);
  return sum(blocksOf(blocks).map((block) => packedBytes?.[block] || unpacked(block)));
}

export const extentEnd = (extent: Extent, blockBytes: number): number =>
  extent.offset + bytesOf(extent, extent.blocks, blockBytes);

const blockStart = (extent: Extent, block: number, blockBytes: number): number =>
  extent.offset + bytesOf(extent, extent.blocks & rangeSet(0, block), blockBytes);

/** What the offset of a new extent is a multiple of. */
export const extentAlignment = (blockBytes: number, isPacked: boolean): number =>
  blockBytes % ALIGNMENT === 0 ? ALIGNMENT : isPacked ? PACKED_ALIGNMENT : 1;

export function runsOf(extent: Extent, file: string, blockBytes: number): BlockRun[] {
  return rangesOf(extent.blocks).map(({ first, count }, at) => ({
    firstBlock: first,
    blocks: count,
    file,
    offset: at === 0 ? extent.offset : blockStart(extent, first, blockBytes),
    checksums: extent.checksums.subarray(first, first + count),
    scaleBases: extent.packedBytes ? undefined : extent.scaleBases,
    packedBytes: extent.packedBytes?.subarray(first, first + count),
  }));
}

/** Extents that name only the `kept` blocks, where they already lie. */
export function narrowExtent(extent: Extent, kept: BlockSet, blockBytes: number): Extent[] {
  if ((extent.blocks & ~kept) === 0n) return [extent];
  return rangesOf(extent.blocks & kept).map(({ first, count }) => ({
    ...extent,
    blocks: rangeSet(first, count),
    offset: blockStart(extent, first, blockBytes),
  }));
}
