// When drives would finish if blocks could be split without limit: a quick bound for comparing layouts.
import { drivesOf, level } from '../../drive-workers/dispatch/level.js';

const EFFORT = { tolerance: 0.01, sweeps: 40 };

/** `holders` has a bit mask of drives for each block to read. Times are multiples of the floor, by drive. */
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
