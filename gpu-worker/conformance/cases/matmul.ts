// Products with BF16 and int8 weights.
import { ElementType, type Tensor } from '../../backend/backend.js';
import { repeatRow } from '../../backend/tensor.js';
import { dot, tabulate } from '../formulas.js';
import { Grid, type Shape } from '../grid.js';
import { expectRowInvariance } from '../invariance.js';
import type { OperandLayout } from '../operand.js';
import { compare, given, toleranceFor, type Case, type CaseRun } from '../case-run.js';
import type { Level } from '../levels.js';

type Format = 'bf16' | 'i8';

interface Weights {
  readonly tensor: Tensor;
  readonly scales: Tensor | null;
  times(x: Float64Array, head: number): Float64Array;
}

const leastAligned = (run: CaseRun): OperandLayout => (run.backend.info().sharesHostMemory ? 'loose' : 'padded');

function randomWeights(run: CaseRun, format: Format, shape: Shape, layout: OperandLayout): Weights {
  const [outputs, heads] = shape;
  const values = format === 'bf16' ? run.random.bf16Grid(shape) : run.random.int8Grid(shape);
  const scales = format === 'bf16' ? null : run.random.grid([outputs, heads, 1], 0.01);
  return {
    tensor: run.upload(values, layout, ElementType[format]),
    scales: scales && run.upload(scales),
    times: (x, head) => tabulate(outputs, (o) => dot(x, values.line(o, head)) * (scales?.line(o, head)[0] ?? 1)),
  };
}

/** The plain product, and then that `accumulate` adds exactly that product. */
function product(run: CaseRun, format: Format, [rows, heads, cols]: Shape, outputs: number): void {
  const layout = heads > 3 ? 'headsFirst' : leastAligned(run);
  const weights = randomWeights(run, format, [outputs, heads, cols], layout);
  const [x, before] = [run.random.grid([rows, heads, cols]), run.random.grid([rows, heads, outputs])];
  const [out, sum, input] = [run.blank([rows, heads, outputs]), run.upload(before), run.upload(x, leastAligned(run))];
  run.backend.matmul(out, input, weights.tensor, weights.scales, false);
  run.backend.matmul(sum, input, weights.tensor, weights.scales, true);
  const wanted = Grid.ofLines([rows, heads, outputs], (row, head) => weights.times(x.line(row, head), head));
  run.expectClose(out, wanted, toleranceFor(cols));
  const added = run.download(out).map((value, i) => Math.fround(value + before.values[i]));
  run.expectExactly(sum, added, 'accumulated');
}

function broadcast(run: CaseRun, format: Format): void {
  const weights = randomWeights(run, format, [21, 3, 48], 'dense');
  const x = run.random.grid([1, 1, 48]);
  const input = { ...repeatRow(run.upload(x, 'dense'), 4), heads: 3, headStride: 0 };
  const out = run.blank([4, 3, 21], 'headsFirst');
  run.backend.matmul(out, input, weights.tensor, weights.scales, false);
  run.expectClose(
    out,
    Grid.ofLines([4, 3, 21], (_, head) => weights.times(x.values, head)),
  );
}

/** An identity matrix shows whether activations keep all 24 bits, whatever their size, and that rows do not mix. */
function fullPrecision(run: CaseRun, format: Format): void {
  const shape: Shape = [3, 1, 64];
  const x = run.random.grid(shape).map((value) => value * 2 ** (run.random.below(80) - 40));
  x.line(1)[5] = NaN;
  const identity = Grid.ofLines([64, 1, 64], (o) => tabulate(64, (i) => Number(i === o)));
  const scales = format === 'bf16' ? null : run.upload(new Grid([64, 1, 1]).map(() => 1));
  const out = run.blank(shape);
  run.backend.matmul(out, run.upload(x, 'dense'), run.upload(identity, 'dense', ElementType[format]), scales, false);
  x.line(1).fill(NaN);
  compare(run.download(out), x, 'to float32 precision', () => (got, value) => Math.abs(got / value - 1) <= 2 ** -22);
}

function sameForAnyRows(run: CaseRun, format: Format, [rows, heads, cols]: Shape, outputs: number): void {
  const { tensor, scales } = randomWeights(run, format, [outputs, heads, cols], 'dense');
  expectRowInvariance(run, [run.random.grid([rows, heads, cols])], [rows, heads, outputs], (out, [x]) =>
    run.backend.matmul(out, x, tensor, scales, false),
  );
}

const PRODUCTS: [Level, x: Shape, outputs: number][] = [
  ['quick', [1, 1, 208], 37],
  ['quick', [7, 2, 48], 35],
  ['standard', [1, 1, 16], 1],
  ['standard', [2, 5, 32], 64],
  ['standard', [3, 1, 2064], 19],
  ['standard', [4, 1, 80], 131],
  ['standard', [5, 3, 16], 7],
  ['standard', [19, 1, 1040], 33],
  ['standard', [131, 1, 48], 40],
  ['full', [1, 1, 7168], 1536],
  ['full', [2, 1, 33792], 130],
  ['full', [33, 1, 7168], 257],
  ['full', [3, 96, 128], 512],
  ['full', [18, 96, 512], 128],
  ['full', [1, 1, 64], 163840],
  ['full', [1100, 1, 256], 200],
];

const INVARIANTS: [Level, x: Shape, outputs: number][] = [
  ['quick', [9, 1, 144], 20],
  ['standard', [300, 2, 48], 19],
  ['standard', [20, 1, 2064], 18],
  ['full', [300, 1, 7168], 896],
  ['full', [75, 96, 128], 64],
];

export const matmulCases: Case[] = (['bf16', 'i8'] as const).flatMap((format): Case[] => [
  ...PRODUCTS.map(([level, x, outputs]): Case => [
    level,
    `matmul ${format}: ${x.join('×')} to ${outputs}`,
    given(product, format, x, outputs),
  ]),
  ['standard', `matmul ${format}: one input for all rows and heads`, given(broadcast, format)],
  ['quick', `matmul ${format}: activations keep full precision`, given(fullPrecision, format)],
  ...INVARIANTS.map(([level, x, outputs]): Case => [
    level,
    `matmul ${format}: same bits for any rows of ${x.join('×')}`,
    given(sameForAnyRows, format, x, outputs),
  ]),
]);
