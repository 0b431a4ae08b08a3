// How much room blocks take in a store. Packed sizes depend on the weights, so these are estimates for Kimi K3's.
import { BLOCKS_PER_EXPERT, type ExpertGeometry } from '../../model/expert-geometry.js';
import { PACKED_EXPERT_RATIO } from '../../model/packing/blocks.js';
import { extentAlignment } from '../store/extent.js';
import { PACKED_RECORD_BYTES, RECORD_BYTES } from '../store/layer-index.js';
import { ALL_BLOCKS, countOf, SCALE_BLOCKS, type BlockSet } from './block-set.js';
import { totalByDrive, type Layout, type Plan } from './plan.js';

/** Scales pack far better than weights, so a slice that has no scale block is larger than the mean. */
const SCALES_RATIO = 0.15;
const WEIGHTS_RATIO = (17 * PACKED_EXPERT_RATIO - SCALES_RATIO) / 16;
/** A packed block starts with its code table, which matters when blocks are small. */
const TABLE_BYTES = 176;

/** The room for these blocks of one expert, beyond the index record that `storeOverhead` counts. */
export function sliceBytes({ blockBytes }: ExpertGeometry, blocks: BlockSet, isPacked: boolean): number {
  if (!isPacked || blocks === 0n) return countOf(blocks) * blockBytes;
  const packed = (set: BlockSet, ratio: number): number =>
    countOf(set) * Math.min(blockBytes, ratio * blockBytes + TABLE_BYTES);
  const overhead = extentAlignment(blockBytes, true) / 2 + PACKED_RECORD_BYTES - RECORD_BYTES;
  return Math.ceil(
    packed(blocks & ~SCALE_BLOCKS, WEIGHTS_RATIO) + packed(blocks & SCALE_BLOCKS, SCALES_RATIO) + overhead,
  );
}

/** For each drive, the room for its part of all experts. */
export const layoutBytes = (geometry: ExpertGeometry, layout: Layout, isPacked: (drive: number) => boolean): number[] =>
  totalByDrive(layout, (blocks, drive) => sliceBytes(geometry, blocks, isPacked(drive)));

export const plannedBytes = (plan: Plan): number[] =>
  layoutBytes(plan.geometry, plan, (drive) => plan.packExperts === true && plan.drives[drive].kind === 'store');

/** The mean size of a stored block. */
export const storedBlockBytes = ({ geometry, packExperts = false }: Pick<Plan, 'geometry' | 'packExperts'>): number =>
  Math.round(sliceBytes(geometry, ALL_BLOCKS, packExperts) / BLOCKS_PER_EXPERT);

/** The plan as its drives see it, with blocks of their mean stored size. It is for simulating, not for applying. */
export function atStoredSize(plan: Plan): Plan {
  const blockBytes = storedBlockBytes(plan);
  const geometry = { ...plan.geometry, blockBytes, expertBytes: BLOCKS_PER_EXPERT * blockBytes };
  return { ...plan, geometry, packExperts: undefined };
}
