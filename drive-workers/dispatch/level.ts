// Levelling, or water-filling: shares work among the drives that can do it, so that they all finish together where
// their holdings allow.

/** Work that any of `drives` can do. */
export interface SharedWork {
  readonly drives: readonly number[];
  readonly amount: number;
  /** By drive number. Levelling starts from these, so a small change costs few sweeps. */
  readonly shares: number[];
}

export function drivesOf(mask: number): number[] {
  const drives: number[] = [];
  for (let drive = 0; mask >> drive; drive += 1) if ((mask >> drive) & 1) drives.push(drive);
  return drives;
}

/** Pours one piece of work over its drives like water, and returns the largest change of a share. */
function pour({ drives, amount, shares }: SharedWork, rates: readonly number[], ends: number[]): number {
  for (const drive of drives) ends[drive] -= shares[drive] / rates[drive];
  let surface = Infinity;
  for (let wet = -1; ;) {
    let volume = amount;
    let rate = 0;
    let count = 0;
    for (const drive of drives) {
      if (ends[drive] > surface) continue;
      volume += ends[drive] * rates[drive];
      rate += rates[drive];
      count += 1;
    }
    if (count === wet || count === 0) break;
    wet = count;
    surface = Math.min(surface, volume / rate);
  }
  let change = 0;
  for (const drive of drives) {
    const share = Math.max(0, surface - ends[drive]) * rates[drive];
    change = Math.max(change, Math.abs(share - shares[drive]));
    shares[drive] = share;
    ends[drive] += share / rates[drive];
  }
  return change;
}

/** Sets every share. `ends` goes in as the time each drive is busy already, and comes out as the time it finishes. */
export function level(
  work: readonly SharedWork[],
  rates: readonly number[],
  ends: number[],
  { tolerance, sweeps }: { tolerance: number; sweeps: number },
): void {
  for (const { drives, shares } of work) for (const drive of drives) ends[drive] += shares[drive] / rates[drive];
  for (let sweep = 0; sweep < sweeps; sweep += 1) {
    let change = 0;
    for (const item of work) change = Math.max(change, pour(item, rates, ends));
    if (change <= tolerance) return;
  }
}
