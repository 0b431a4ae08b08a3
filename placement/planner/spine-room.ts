// Keeps room in each store for its share of the spine, where that costs the experts nothing but spare overlap.
import { UserError } from '../../support/errors.js';
import { sum } from '../../support/units.js';
import { storeOverhead } from '../store/store.js';
import { ALL_BLOCKS } from './block-set.js';
import { expertCount, type Layout } from './plan.js';
import { planLayout, type PlannerDrive, type PlannerInput } from './planner.js';
import { layoutBytes, sliceBytes } from './stored-size.js';

export interface SpineRoom {
  /** The size of a share that is this fraction of the spine. */
  shareBytes(fraction: number): number;
  /** The size of the share that a drive has now. */
  bytesOn(location: string): number;
}

/** Each drive's share, in proportion to its rate. Only stores get one, and only if there are two or more. */
export function spineShares(spine: SpineRoom, drives: readonly Omit<PlannerDrive, 'capacity'>[]): number[] {
  const rates = drives.map(({ rate, isFixed }) => (isFixed ? 0 : rate));
  const isSpread = rates.filter((rate) => rate > 0).length > 1;
  return rates.map((rate) => (isSpread && rate > 0 ? spine.shareBytes(rate / sum(rates)) : 0));
}

/** The shares get no room if they would cost a drive its whole copy of the experts, or blocks that it holds already. */
export function planAroundSpine(spine: SpineRoom | undefined, input: PlannerInput): Layout {
  const { geometry, drives, existing, packExperts = false } = input;
  const shares = spine ? spineShares(spine, drives) : [];
  const wholeBytes = expertCount(geometry) * sliceBytes(geometry, ALL_BLOCKS, packExperts);
  const heldBytes = existing && layoutBytes(geometry, existing, () => packExperts);
  const isCostly = ({ capacity }: PlannerDrive, drive: number): boolean => {
    const room = capacity - storeOverhead(geometry);
    return [0, wholeBytes, heldBytes?.[drive] ?? 0].some((bytes) => bytes <= room && bytes > room - shares[drive]);
  };
  if (sum(shares) === 0 || drives.some(isCostly)) return planLayout(input);
  try {
    const smaller = drives.map((drive, at) => ({ ...drive, capacity: drive.capacity - shares[at] }));
    return planLayout({ ...input, drives: smaller });
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return planLayout(input);
  }
}
