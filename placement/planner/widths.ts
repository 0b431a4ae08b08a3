// Decides how many blocks of each expert each drive holds: first enough to cover it, then all that spare room allows.
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { sum } from '../../support/units.js';
import { apportion } from './apportion.js';

/** Experts that are alike for this decision. Amounts are blocks of one expert; lists are by drive. */
export interface UsageTier {
  readonly experts: readonly number[];
  /** What the drives must hold between them, and the most of it that one can supply. */
  readonly need: number;
  readonly reach: number;
  readonly least: readonly number[];
  readonly most: readonly number[];
}

export interface Room {
  readonly blocks: number;
  /** The width at which the drive is busy for as long as the others. */
  readonly fairWidth: number;
}

/** Totals by tier and drive, or undefined if the needs do not fit. */
function meetNeeds(tiers: readonly UsageTier[], left: number[]): number[][] | undefined {
  const totals = tiers.map(({ experts, least }) => least.map((width) => width * experts.length));
  const limits = tiers.map(({ experts, reach, least, most }) =>
    most.map((width, drive) => Math.max(0, Math.min(width, reach) - least[drive]) * experts.length),
  );
  const wanted = tiers.map(
    ({ experts, need, reach, least }) =>
      Math.max(0, need - sum(least.map((width) => Math.min(width, reach)))) * experts.length,
  );
  const usable = left.map((_, drive) => sum(limits.map((row) => row[drive])));
  for (const drive of left.keys()) left[drive] -= sum(totals.map((row) => row[drive]));
  const tightness = (tier: number): number => wanted[tier] / (sum(limits[tier]) || 1);
  for (const tier of [...tiers.keys()].sort((a, b) => tightness(b) - tightness(a))) {
    const weights = left.map((blocks, drive) => Math.min(blocks, usable[drive]));
    const room = limits[tier].map((limit, drive) => Math.min(limit, left[drive]));
    const parts = apportion(wanted[tier], weights, room);
    if (sum(parts) < wanted[tier]) return undefined;
    parts.forEach((part, drive) => {
      totals[tier][drive] += part;
      left[drive] -= part;
      usable[drive] -= limits[tier][drive];
    });
  }
  return totals;
}

/** Raises the drive's slices to one whole width, which keeps patterns few and replanning quiet. */
function spendSpare(
  tiers: readonly UsageTier[],
  totals: number[][],
  drive: number,
  spare: number,
  fairWidth: number,
): void {
  for (let width = 1; width <= BLOCKS_PER_EXPERT; width += 1) {
    const gaps = tiers.map(({ experts, most }, tier) =>
      Math.max(0, Math.min(width, most[drive]) * experts.length - totals[tier][drive]),
    );
    // Only a drive that holds too little to keep up is worth filling to its last block.
    if (sum(gaps) > spare && width > fairWidth + 1) return;
    for (const [tier, gap] of gaps.entries()) {
      const added = Math.min(gap, spare);
      totals[tier][drive] += added;
      spare -= added;
    }
  }
}

/** Widths by drive and expert, or undefined if the experts cannot be covered within these bounds. */
export function chooseWidths(tiers: readonly UsageTier[], rooms: readonly Room[]): Uint8Array[] | undefined {
  const left = rooms.map(({ blocks }) => blocks);
  const totals = meetNeeds(tiers, left);
  if (!totals) return undefined;
  rooms.forEach(({ fairWidth }, drive) => spendSpare(tiers, totals, drive, left[drive], fairWidth));
  const widths = rooms.map(() => new Uint8Array(sum(tiers.map(({ experts }) => experts.length))));
  for (const [tier, { experts }] of tiers.entries()) {
    // Each drive's odd blocks start where the last one's ended, so no expert gets fewer than its part of them.
    let next = 0;
    for (const [drive, total] of totals[tier].entries()) {
      for (const expert of experts) widths[drive][expert] = Math.floor(total / experts.length);
      for (let odd = total % experts.length; odd > 0; odd -= 1) widths[drive][experts[next++ % experts.length]] += 1;
    }
  }
  return widths;
}
