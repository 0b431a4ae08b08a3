// Copies and attention for many sequences in one call, against a call for each. A row between two runs belongs to neither.
import type { KeyRun, Tensor } from '../../backend/backend.js';
import { sliceCols, sliceRows } from '../../backend/tensor.js';
import { expectSame, given, type Case, type CaseRun } from '../case-run.js';
import type { Shape } from '../grid.js';
import type { Level } from '../levels.js';

/** Each copy gets a source of its own, and they land last first. */
function copyEach(run: CaseRun, lengths: readonly number[], cols: number): void {
  let end = lengths.reduce((total, length) => total + length + 1, 0);
  const [got, wanted] = [0, 1].map(() => run.blank([end, 1, cols], 'shifted'));
  const copies = lengths.map((rows) => {
    const x = run.upload(run.random.grid([rows, 1, cols]), rows % 2 === 0 ? 'dense' : 'shifted');
    end -= rows + 1;
    run.backend.copy(sliceRows(wanted, end, rows), x);
    return { out: sliceRows(got, end, rows), x };
  });
  run.backend.copyEach(copies);
  run.expectExactly(got, run.download(wanted), 'against a call for each copy');
}

interface Setting {
  /** For each run, its rows and the positions before them. */
  readonly runs: readonly (readonly [rows: number, before: number])[];
  readonly heads: number;
  readonly cols: number;
  readonly valueCols: number;
}

interface Scene {
  readonly q: Tensor;
  readonly runs: KeyRun[];
  readonly outShape: Shape;
}

/** The runs' keys start at different rows of two buffers. */
function stage(run: CaseRun, { runs, heads, cols, valueCols }: Setting, leastKeys = 1): Scene {
  const longest = Math.max(...runs.map(([rows, before]) => rows + before)) + leastKeys;
  const pools = [0, 1].map(() => run.upload(run.random.grid([longest + runs.length, 1, cols]), 'padded'));
  let end = 0;
  const keyRuns = runs.map(([rows, before], index) => ({
    row: (end += rows + 1) - rows,
    rows,
    keys: sliceRows(pools[index % 2], index, leastKeys - 1 + before + rows),
  }));
  const q = run.upload(run.random.grid([end, heads, cols]), 'headsFirst');
  return { q, runs: keyRuns, outShape: [end, heads, valueCols] };
}

const rowsOf = (tensor: Tensor, { row, rows }: KeyRun): Tensor => sliceRows(tensor, row, rows);

function attendRuns(run: CaseRun, setting: Setting): void {
  const { q, runs, outShape } = stage(run, setting);
  const [got, wanted] = [0, 1].map(() => run.blank(outShape, 'padded'));
  run.backend.attendRuns(got, q, runs, 0.3);
  for (const each of runs) {
    run.backend.attend(rowsOf(wanted, each), rowsOf(q, each), each.keys, sliceCols(each.keys, 0, got.cols), 0.3, true);
  }
  run.expectExactly(got, run.download(wanted), 'against a call for each run');
}

function sparseRuns(run: CaseRun, setting: Setting, keep: number): void {
  const { backend } = run;
  const { q, runs, outShape } = stage(run, setting, keep);
  const indexQ = { ...sliceCols(q, 0, Math.min(q.cols, 128)), heads: Math.min(q.heads, 40) };
  const weights = run.upload(run.random.grid([q.rows, indexQ.heads, 1]));
  const indexed = runs.map((each) => ({ ...each, keys: sliceCols(each.keys, q.cols - indexQ.cols, indexQ.cols) }));
  const [ids, wantedIds] = [0, 1].map(() => run.blank([q.rows, 1, keep]));
  for (const tensor of [ids, wantedIds]) backend.fill(tensor, 0);
  backend.selectKeysRuns(ids, indexQ, weights, indexed);
  for (const each of indexed) {
    backend.selectKeys(rowsOf(wantedIds, each), rowsOf(indexQ, each), rowsOf(weights, each), each.keys);
  }
  expectSame(run.download(ids, Int32Array), run.download(wantedIds, Int32Array), 'ids, against a call for each run');

  backend.fill(sliceCols(ids, 0, 1), -1); // Out of range, so it stands for the last key of each row's own run.
  const [got, wanted] = [0, 1].map(() => run.blank(outShape, 'padded'));
  backend.attendSelectedRuns(got, q, runs, ids, 0.3);
  for (const each of runs) {
    const values = sliceCols(each.keys, 0, got.cols);
    backend.attendSelected(rowsOf(wanted, each), rowsOf(q, each), each.keys, values, rowsOf(ids, each), 0.3);
  }
  run.expectExactly(got, run.download(wanted), 'against a call for each run');
  run.outputs.length = 0; // Backends round differently, and so may choose other keys.
}

const many = <Item>(length: number, item: (index: number) => Item): Item[] =>
  Array.from({ length }, (_, index) => item(index));

const SMALL = { heads: 2, cols: 32, valueCols: 16 };
const REAL = { heads: 96, cols: 576, valueCols: 512 };

// prettier-ignore
const SETTINGS: [Level, string, Setting, keep: number][] = [
  ['quick', 'three sequences', { ...SMALL, runs: [[1, 20], [3, 0], [1, 5]] }, 4],
  ['standard', 'a lone one', { ...SMALL, runs: [[2, 9]] }, 3],
  ['standard', 'short and long, around key 512', { ...SMALL, runs: [[3, 510], [33, 2], [1, 0], [1, 1030]] }, 6],
  ['full', '450 sequences', { ...SMALL, heads: 5, runs: many(450, (index) => [1 + (index % 8), (index * 37) % 1100]) }, 40],
  ['full', '96 heads', { ...REAL, runs: [[1, 2100], [8, 508], [1, 0], [40, 30], [2, 700]] }, 600],
  ['full', 'more than the scratch holds', { heads: 96, cols: 16, valueCols: 16, runs: many(50, (index) => [4, index === 7 ? 170_000 : 4000 + index]) }, 3000],
];

export const sequenceCases: Case[] = [
  ['quick', 'copyEach: three copies', given(copyEach, [1, 4, 2], 37)],
  ['standard', 'copyEach: a lone one', given(copyEach, [3], 5)],
  [
    'full',
    'copyEach: 450 copies',
    given(
      copyEach,
      many(450, (index) => 1 + (index % 8)),
      577,
    ),
  ],
  ['full', 'copyEach: journals of the real width', given(copyEach, [8, 1, 30, 21], 49_248)],
  ...SETTINGS.flatMap(([level, name, setting, keep]): Case[] => [
    [level, `attendRuns: ${name}`, given(attendRuns, setting)],
    [level, `selectKeysRuns and attendSelectedRuns: ${name}`, given(sparseRuns, setting, keep)],
  ]),
];
