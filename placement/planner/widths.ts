// Decides how many blocks of each expert each drive holds: first enough to cover it, then all that spare room allows.
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { sum } from '../../support/units.js';
import { apportion } from './apportion.js';

/** Experts that have the same needs and bounds. Amounts are blocks of one expert, and lists are by drive. */
export interface ExpertGroup {
  readonly experts: readonly number[];
  /** What the drives must hold between them, and the most of it that one can supply. */
  readonly need: number;
  readonly reach: number;
  readonly least: readonly number[];
  readonly most: readonly number[];
}

export interface DriveRoom {
  readonly blocks: number;
  /** The width at which the drive is busy for as long as the others. */
  readonly fairWidth: number;
}

/** Totals by group and drive, or undefined if the needs do not fit. */
function meetNeeds(groups: readonly ExpertGroup[], left: number[]): number[][] | undefined {
  const totals = groups.map(({ experts, least }) => least.map((width) => width * experts.length));
  const limits = groups.map(({ experts, reach, least, most }) =>
    most.map((width, drive) => Math.max(0, Math.min(width, reach) - least[drive]) * experts.length),
  );
  const wanted = groups.map(
    ({ experts, need, reach, least }) =>
      Math.max(0, need - sum(least.map((width) => Math.min(width, reach)))) * experts.length,
  );
  const usable = left.map((_, drive) => sum(limits.map((row) => row[drive])));
  for (const drive of left.keys()) left[drive] -= sum(totals.map((row) => row[drive]));
  const tightness = (group: number): number => wanted[group] / (sum(limits[group]) || 1);
  for (const group of [...groups.keys()].sort((a, b) => tightness(b) - tightness(a))) {
    const weights = left.map((blocks, drive) => Math.min(blocks, usable[drive]));
    const room = limits[group].map((limit, drive) => Math.min(limit, left[drive]));
    const parts = apportion(wanted[group], weights, room);
    if (sum(parts) < wanted[group]) return undefined;
    parts.forEach((part, drive) => {
      totals[group][drive] += part;
      left[drive] -= part;
      usable[drive] -= limits[group][drive];
    });
  }
  return totals;
}

/** Widens all of the drive's slices to one width, which keeps patterns few and lets a later plan move little. */
function spendSpare(
  groups: readonly ExpertGroup[],
  totals: number[][],
  drive: number,
  spare: number,
  fairWidth: number,
): void {
  for (let width = 1; width <= BLOCKS_PER_EXPERT; width += 1) {
    const gaps = groups.map(({ experts, most }, group) =>
      Math.max(0, Math.min(width, most[drive]) * experts.length - totals[group][drive]),
    );
    // Only a drive that holds too little to keep up is worth filling to its last block.
    if (sum(gaps) > spare && width > fairWidth + 1) return;
    for (const [group, gap] of gaps.entries()) {
      const added = Math.min(gap, spare);
      totals[group][drive] += added;
      spare -= added;
    }
  }
}

/** Widths by drive and expert, or undefined if the experts cannot be covered within these bounds. */
export function chooseWidths(groups: readonly ExpertGroup[], rooms: readonly DriveRoom[]): Uint8Array[] | undefined {
  const left = rooms.map(({ blocks }) => blocks);
  const totals = meetNeeds(groups, left);
  if (!totals) return undefined;
  rooms.forEach(({ fairWidth }, drive) => spendSpare(groups, totals, drive, left[drive], fairWidth));
  const widths = rooms.map(() => new Uint8Array(sum(groups.map(({ experts }) => experts.length))));
  for (const [group, { experts }] of groups.entries()) {
    // Each drive's odd blocks start where the last one's ended, so no expert gets fewer than its part of them.
    let next = 0;
    for (const [drive, total] of totals[group].entries()) {
      for (const expert of experts) widths[drive][expert] = Math.floor(total / experts.length);
      for (let odd = total % experts.length; odd > 0; odd -= 1) widths[drive][experts[next++ % experts.length]] += 1;
    }
  }
  return widths;
}
