// Attention: latent, grouped and plain, over short and long contexts.
import type { Tensor } from '../../backend/backend.js';
import { sliceCols, sliceRows } from '../../backend/tensor.js';
import { dot, softmax, tabulate, weightedSum } from '../formulas.js';
import { Grid, type Shape } from '../grid.js';
import { expectRowInvariance } from '../invariance.js';
import { given, toleranceFor, type Case, type CaseRun } from '../case-run.js';
import type { Level } from '../levels.js';

interface Setting {
  readonly q: Shape;
  readonly keys: number;
  /** Without groups there is one head of keys, and the values are its first columns, as in the latent cache. */
  readonly groups?: number;
  readonly valueCols: number;
  readonly seesAll?: boolean;
  /** About three times the spread of the scores. */
  readonly sharpness?: number;
}

interface Context {
  readonly keys: Grid;
  readonly values: Grid;
  readonly scale: number;
  /** Attends over the first `count` keys. */
  readonly attend: (out: Tensor, q: Tensor, count: number) => void;
}

function randomContext(run: CaseRun, { q, keys: count, groups, valueCols, seesAll, sharpness = 6 }: Setting): Context {
  const keys = run.random.grid([count, groups ?? 1, q[2]]);
  const values = groups
    ? run.random.grid([count, groups, valueCols])
    : Grid.ofLines([count, 1, valueCols], (row) => keys.line(row).subarray(0, valueCols));
  const keyTensor = run.upload(keys, 'padded');
  const valueTensor = groups ? run.upload(values, 'headsFirst') : sliceCols(keyTensor, 0, valueCols);
  const scale = Math.fround(sharpness / Math.sqrt(q[2]));
  const attend = (out: Tensor, queries: Tensor, used: number): void =>
    run.backend.attend(out, queries, sliceRows(keyTensor, 0, used), sliceRows(valueTensor, 0, used), scale, !seesAll);
  return { keys, values, scale, attend };
}

function againstFloat64(run: CaseRun, setting: Setting): void {
  const { keys, values, scale, attend } = randomContext(run, setting);
  const q = run.random.grid(setting.q);
  const shape: Shape = [q.rows, q.heads, values.cols];
  const out = run.blank(shape, 'padded');
  attend(out, run.upload(q, 'headsFirst'), keys.rows);
  const wanted = Grid.ofLines(shape, (row, head) => {
    const group = Math.floor(head / (q.heads / keys.heads));
    const visible = setting.seesAll ? keys.rows : keys.rows - q.rows + row + 1;
    const scores = tabulate(visible, (key) => scale * dot(q.line(row, head), keys.line(key, group)));
    return weightedSum(softmax(scores), (key) => values.line(key, group));
  });
  // An error in a score is multiplied by the size of the scores.
  run.expectClose(out, wanted, (toleranceFor(keys.rows + keys.cols) * (setting.sharpness ?? 6)) / 3);
}

function sameForAnyRows(run: CaseRun, setting: Setting): void {
  const { attend } = randomContext(run, setting);
  const [rows, heads] = setting.q;
  expectRowInvariance(run, [run.random.grid(setting.q)], [rows, heads, setting.valueCols], (out, [q], first) =>
    attend(out, q, setting.seesAll ? setting.keys : setting.keys - rows + first + q.rows),
  );
}

const SETTINGS: [Level, string, Setting][] = [
  ['quick', 'one row over a latent cache', { q: [1, 5, 48], keys: 70, valueCols: 32 }],
  ['quick', 'grouped heads', { q: [3, 4, 32], keys: 9, groups: 2, valueCols: 48 }],
  ['standard', 'one key', { q: [1, 1, 16], keys: 1, valueCols: 16 }],
  ['standard', 'a whole prompt', { q: [67, 2, 32], keys: 67, valueCols: 16 }],
  ['standard', 'no mask', { q: [7, 3, 64], keys: 41, groups: 3, valueCols: 64, seesAll: true }],
  ['standard', 'no mask, and fewer keys than rows', { q: [5, 2, 16], keys: 3, valueCols: 16, seesAll: true }],
  ['standard', '29 heads', { q: [2, 29, 32], keys: 35, valueCols: 16 }],
  ['standard', 'the widest keys and values', { q: [2, 3, 576], keys: 37, valueCols: 512 }],
  ['standard', 'scores too large for exp', { q: [2, 2, 32], keys: 150, valueCols: 32, sharpness: 300 }],
  ['standard', '4,500 keys', { q: [1, 2, 32], keys: 4500, valueCols: 16 }],
  ['full', '96 heads, one row', { q: [1, 96, 576], keys: 2100, valueCols: 512 }],
  ['full', '96 heads, a prompt', { q: [19, 96, 576], keys: 140, valueCols: 512 }],
  ['full', '16 heads in 8 groups', { q: [40, 16, 128], keys: 300, groups: 8, valueCols: 128 }],
  ['full', '131,077 keys', { q: [2, 3, 32], keys: 131077, valueCols: 16 }],
];

const INVARIANTS: [Level, string, Setting][] = [
  ['quick', '4 rows', { q: [4, 2, 32], keys: 34, valueCols: 16 }],
  ['standard', 'a prompt', { q: [75, 3, 32], keys: 75, valueCols: 16 }],
  ['standard', 'rows around key 1,024', { q: [9, 2, 16], keys: 1028, groups: 2, valueCols: 16 }],
  ['standard', 'rows without a mask', { q: [8, 2, 32], keys: 70, valueCols: 32, seesAll: true }],
  ['full', '300 rows around key 8,192', { q: [300, 4, 64], keys: 8300, valueCols: 48 }],
  ['full', '96 heads', { q: [20, 96, 576], keys: 520, valueCols: 512 }],
];

export const attentionCases: Case[] = [
  ...SETTINGS.map(([level, name, setting]): Case => [level, `attend: ${name}`, given(againstFloat64, setting)]),
  ...INVARIANTS.map(([level, name, setting]): Case => [
    level,
    `attend: same bits for any chunk of ${name}`,
    given(sameForAnyRows, setting),
  ]),
];
