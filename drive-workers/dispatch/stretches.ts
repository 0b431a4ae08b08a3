// Turns what each drive holds of an expert into stretches of blocks with one set of holders. Sets are bit masks.
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';

export interface BlockRange {
  readonly first: number;
  readonly count: number;
}

/** For each block, the drives that hold it, and the drives on which it starts a run. */
export interface HolderMasks {
  readonly held: number[];
  readonly starts: readonly number[];
}

export function holderMasks(holdings: readonly (readonly BlockRange[])[]): HolderMasks {
  const held = new Array<number>(BLOCKS_PER_EXPERT).fill(0);
  const starts = held.slice();
  holdings.forEach((ranges, drive) => {
    for (const { first, count } of ranges) {
      starts[first] |= 1 << drive;
      for (let block = first; block < first + count; block += 1) held[block] |= 1 << drive;
    }
  });
  return { held, starts };
}

/**
 * Splits a range wherever its holders or their runs change.
 * Each block keeps only its holders from the first of `tiers` that has any.
 */
export function splitByHolders(
  { held, starts }: HolderMasks,
  { first, count }: BlockRange,
  tiers: readonly number[],
): (BlockRange & { readonly mask: number })[] {
  const ranges: { first: number; count: number; mask: number }[] = [];
  let last: (typeof ranges)[number] | undefined;
  for (let block = first; block < first + count; block += 1) {
    let mask = 0;
    for (let tier = 0; mask === 0 && tier < tiers.length; tier += 1) mask = held[block] & tiers[tier];
    if (last?.mask === mask && (starts[block] & mask) === 0) {
      last.count += 1;
    } else {
      last = { first: block, count: 1, mask };
      ranges.push(last);
    }
  }
  return ranges;
}
