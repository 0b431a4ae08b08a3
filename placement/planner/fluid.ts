// Estimates when each drive would finish if reads could be split without limit. A quick way to compare layouts.
import { drivesOf, level } from '../../drive-workers/dispatch/level.js';

const EFFORT = { tolerance: 0.01, sweeps: 40 };

/** `holders` has a bit mask of drives for each block to read. Returns each drive's time, where 1 is a perfect split. */
export function fluidFinishes(holders: readonly number[], rates: readonly number[]): number[] {
  const amounts = new Map<number, number>();
  for (const mask of holders) amounts.set(mask, (amounts.get(mask) ?? 0) + 1);
  const work = [...amounts].map(([mask, amount]) => ({ drives: drivesOf(mask), amount, shares: rates.map(() => 0) }));
  work.sort((a, b) => a.drives.length - b.drives.length);
  const totalRate = rates.reduce((total, rate) => total + rate);
  const scaled = rates.map((rate) => (holders.length * rate) / totalRate);
  const ends = rates.map(() => 0);
  level(work, scaled, ends, EFFORT);
  return ends;
}
