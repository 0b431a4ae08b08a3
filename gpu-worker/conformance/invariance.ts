// The exactness rule as a check: a row's bits do not depend on the rows beside it, nor on where it lies in memory.
import type { Tensor } from '../backend/backend.js';
import type { Grid, Shape } from './grid.js';
import { expectThat, type CaseRun } from './case-run.js';

const ROW_COUNTS = [1, 2, 3, 7, 17, 70];

/** Runs all rows at once, then runs of fewer from several places. `first` is where the run starts among all rows. */
export function expectRowInvariance(
  run: CaseRun,
  inputs: readonly Grid[],
  [rows, heads, cols]: Shape,
  compute: (out: Tensor, inputs: Tensor[], first: number) => void,
): void {
  const all = run.blank([rows, heads, cols], 'dense');
  const uploaded = inputs.map((grid) => run.upload(grid, 'dense'));
  compute(all, uploaded, 0);
  const wanted = run.download(all);
  expectThat(wanted.values.every(Number.isFinite), 'some outputs are not finite');
  for (const count of ROW_COUNTS.filter((count) => count < rows)) {
    for (const first of [run.random.below(rows - count), rows - count]) {
      const out = run.blank([count, heads, cols], 'padded');
      const slices = inputs.map((grid) => run.upload(grid.sliceRows(first, count), 'padded'));
      compute(out, slices, first);
      run.expectExactly(out, wanted.sliceRows(first, count), `${count} rows from row ${first}, against all ${rows}`);
    }
  }
}

/** Cuts rows into runs of 1, 2, 3, 7, 17 and 70, and the rest. */
export function chunksOf(rows: number): [first: number, count: number][] {
  const chunks: [number, number][] = [];
  let first = 0;
  for (const size of [...ROW_COUNTS, rows]) {
    if (first < rows) chunks.push([first, Math.min(size, rows - first)]);
    first += size;
  }
  return chunks;
}
