// The operations that pass once over lines of activations.
import { Elementwise, type Tensor } from '../../backend/backend.js';
import { repeatRow } from '../../backend/tensor.js';
import { dot, GATE_CAP, inverseRms, sigmoid, silu, situ, softmax, tabulate, UP_CAP, weightedSum } from '../formulas.js';
import { Grid, shapeOf, type Shape } from '../grid.js';
import { expectRowInvariance } from '../invariance.js';
import { compare, given, TOLERANCE, toleranceFor, type Case, type CaseRun } from '../case-run.js';

const EPSILON = 1e-5;

type Binary = Exclude<keyof typeof Elementwise, 'geluTanh' | 'geluErf'>;

const FORMULAS: Record<Binary, (a: number, b: number) => number> = {
  add: (a, b) => a + b,
  multiply: (a, b) => a * b,
  sigmoidGate: (a, b) => sigmoid(a) * b,
  siluGate: (a, b) => silu(a) * b,
  situ,
};
const KINDS = Object.keys(FORMULAS) as Binary[];

function fillAndCopy(run: CaseRun, shape: Shape): void {
  const [filled, copied, repeated] = [run.blank(shape), run.blank(shape, 'headsFirst'), run.blank(shape)];
  const x = run.random.grid(shape);
  const source = run.upload(x);
  run.backend.fill(filled, -1.5);
  run.backend.copy(copied, source);
  run.backend.copy(repeated, { ...source, rowStride: 0, headStride: 0 });
  run.expectExactly(
    filled,
    x.map(() => -1.5),
  );
  run.expectExactly(copied, x);
  run.expectExactly(
    repeated,
    Grid.ofLines(shape, () => x.line(0)),
  );
}

function elementwise(run: CaseRun, kind: Binary, shape: Shape): void {
  const [a, b] = [run.random.grid(shape, 8), run.random.grid(shape, 40)];
  const wanted = a.map((value, i) => FORMULAS[kind](value, b.values[i]));
  const compute = (out: Tensor, left: Tensor, right: Tensor): Tensor => {
    run.backend.elementwise(Elementwise[kind], out, left, right, GATE_CAP, UP_CAP);
    return out;
  };
  const [left, right] = [run.upload(a), run.upload(b, 'headsFirst')];
  const withFirstRow = a.map((value, i) => FORMULAS[kind](value, b.values[i % (b.heads * b.cols)]));
  run.expectClose(compute(run.blank(shape, 'dense'), left, repeatRow(right, b.rows)), withFirstRow);
  run.expectClose(compute(left, left, right), wanted);
  run.expectClose(compute(right, run.upload(a, 'dense'), right), wanted);
}

/** Each value is held to its own size here, so a formula that cancels near zero or overflows far from it fails. */
function extremes(run: CaseRun): void {
  const sizes = [0, 1e-12, 1e-6, 1e-3, 0.3, 2, 17, 50, 87, 89, 104, 200, 1e4, 1e12];
  const values = [...sizes, ...sizes.map((size) => -size), NaN].map(Math.fround);
  const shape: Shape = [values.length, 1, values.length];
  const [a, b] = [Grid.ofLines(shape, (row) => values.map(() => values[row])), Grid.ofLines(shape, () => values)];
  for (const kind of KINDS) {
    const out = run.blank(shape);
    run.backend.elementwise(Elementwise[kind], out, run.upload(a), run.upload(b), GATE_CAP, UP_CAP);
    const wanted = a.map((value, i) => FORMULAS[kind](value, b.values[i]));
    const accepts = (got: number, value: number): boolean =>
      Math.abs(got - value) <= TOLERANCE * Math.abs(value) + 1e-22;
    compare(run.download(out), wanted, kind, () => accepts);
  }
}

/** The normal distribution's share below `x`, from the series x + x³/3 + x⁵/15 + … */
function normalShare(x: number): number {
  if (Math.abs(x) > 8) return Number(x > 0);
  let sum = 0;
  for (let term = x, odd = 3; Math.abs(term) > 1e-18; term *= (x * x) / odd, odd += 2) sum += term;
  return 0.5 + (sum * Math.exp((-x * x) / 2)) / Math.sqrt(2 * Math.PI);
}

/** The two differ by up to 5e-4, which the tolerance tells apart. */
function gelus(run: CaseRun): void {
  const x = run.random.grid([3, 2, 77], 5);
  x.values.set([0, 1e-12, -1e-6, 17, -17, 1e4, -1e4, 1e14, -1e14, NaN].map(Math.fround));
  const shares = {
    geluTanh: (a: number) => (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (a + 0.044715 * a ** 3))) / 2,
    geluErf: normalShare,
  };
  for (const kind of ['geluTanh', 'geluErf'] as const) {
    const out = run.upload(x);
    run.backend.elementwise(Elementwise[kind], out, out, out, 1, 1);
    const accepts = (got: number, value: number): boolean =>
      Math.abs(got - value) <= TOLERANCE * Math.abs(value) + 1e-6;
    compare(
      run.download(out),
      x.map((a) => a * shares[kind](a)),
      kind,
      () => accepts,
    );
  }
}

function rmsNorm(run: CaseRun, shape: Shape, limit: number): void {
  const [x, weight] = [run.random.grid(shape, limit), run.random.grid([1, 1, shape[2]], 2)];
  x.line(x.rows - 1).fill(0);
  const wanted = Grid.ofLines(shape, (row, head) => {
    const scale = inverseRms(x.line(row, head), EPSILON);
    return x.line(row, head).map((value, i) => value * scale * weight.values[i]);
  });
  const [out, source, weights] = [run.blank(shape, 'headsFirst'), run.upload(x), run.upload(weight)];
  for (const target of [out, source]) {
    run.backend.rmsNorm(target, source, weights, EPSILON);
    run.expectClose(target, wanted);
  }
}

/** `sharpness` is about the size of the scores. */
function depthMix(run: CaseRun, [rows, heads, cols]: Shape, sharpness: number): void {
  const sources = run.random.grid([rows, heads, cols], 3);
  sources.line(0).fill(0);
  const query = run.random.grid([1, 1, cols], sharpness / Math.sqrt(cols));
  const out = run.blank([rows, 1, cols]);
  run.backend.depthMix(out, run.upload(sources, rows > 2 ? 'headsFirst' : 'loose'), run.upload(query), EPSILON);
  const wanted = Grid.ofLines(shapeOf(out), (row) => {
    const source = (head: number): Float64Array => sources.line(row, head);
    const scores = tabulate(heads, (head) => dot(source(head), query.values) * inverseRms(source(head), EPSILON));
    return weightedSum(softmax(scores), source);
  });
  run.expectClose(out, wanted, toleranceFor(cols) * Math.max(1, sharpness / 4));
}

function combine(run: CaseRun, [rows, heads, cols]: Shape): void {
  const [outputs, shares] = [run.random.grid([rows, heads, cols]), run.random.grid([rows, 1, heads])];
  const out = run.blank([rows, 1, cols]);
  run.backend.combine(out, run.upload(outputs), run.upload(shares));
  const wanted = Grid.ofLines(shapeOf(out), (row) => weightedSum(shares.line(row), (head) => outputs.line(row, head)));
  run.expectClose(out, wanted);
}

/** In the order of the heads, the first 1 is lost in the large value and the last is kept. */
function combineOrder(run: CaseRun): void {
  const outputs = Grid.ofLines([1, 4, 19], (_, head) => tabulate(19, () => [2 ** 30, 1, -(2 ** 30), 1][head]));
  const ones = (cols: number): Grid => new Grid([1, 1, cols]).map(() => 1);
  const out = run.blank([1, 1, 19]);
  run.backend.combine(out, run.upload(outputs), run.upload(ones(4)));
  run.expectExactly(out, ones(19));
}

function rotate(run: CaseRun, shape: Shape): void {
  const half = shape[2] / 2;
  const [x, turns] = [run.random.grid(shape), run.random.grid([shape[0], 2, half])];
  for (const adjacent of [true, false]) {
    const wanted = x.map((value) => value);
    wanted.forEachLine((line, row) => {
      for (let i = 0; i < half; i++) {
        const [a, b] = adjacent ? [2 * i, 2 * i + 1] : [i, i + half];
        const [cos, sin] = [turns.line(row, 0)[i], turns.line(row, 1)[i]];
        [line[a], line[b]] = [line[a] * cos - line[b] * sin, line[a] * sin + line[b] * cos];
      }
    });
    const tensor = run.upload(x);
    run.backend.rotate(tensor, run.upload(turns), adjacent);
    run.expectClose(tensor, wanted);
  }
}

function sameForAnyRows(run: CaseRun, shape: Shape): void {
  const { backend, random } = run;
  const [rows, heads, cols] = shape;
  const [x, y, weight] = [random.grid(shape, 5), random.grid(shape, 5), run.upload(random.grid([1, 1, cols], 0.1))];
  expectRowInvariance(run, [x, y], shape, (out, [a, b]) => {
    backend.elementwise(Elementwise.situ, out, a, b, GATE_CAP, UP_CAP);
    for (const kind of KINDS) backend.elementwise(Elementwise[kind], out, a, out, GATE_CAP, UP_CAP);
  });
  expectRowInvariance(run, [x], shape, (out, [a]) => backend.rmsNorm(out, a, weight, EPSILON));
  expectRowInvariance(run, [x], [rows, 1, cols], (out, [a]) => backend.depthMix(out, a, weight, EPSILON));
  const [shares, turns] = [random.grid([rows, 1, heads]), random.grid([rows, 2, cols / 2])];
  expectRowInvariance(run, [x, shares], [rows, 1, cols], (out, [a, b]) => backend.combine(out, a, b));
  expectRowInvariance(run, [x, turns], shape, (out, [a, b]) => {
    backend.copy(out, a);
    backend.rotate(out, b, false);
  });
}

export const lineCases: Case[] = [
  ['quick', 'fill and copy: strides and broadcast', given(fillAndCopy, [3, 2, 37])],
  ['standard', 'fill and copy: one column', given(fillAndCopy, [130, 1, 1])],
  ['full', 'fill and copy: more than 65,535 lines', given(fillAndCopy, [700, 96, 5])],
  ...KINDS.flatMap((kind): Case[] => [
    ['quick', `elementwise ${kind}: broadcast and in place`, given(elementwise, kind, [3, 2, 37])],
    ['full', `elementwise ${kind}: 33792 columns`, given(elementwise, kind, [5, 1, 33792])],
  ]),
  ['quick', 'elementwise: tiny, huge and NaN values', extremes],
  ['quick', 'elementwise: both GELUs', gelus],
  ['quick', 'rmsNorm: heads and in place', given(rmsNorm, [3, 2, 77], 3)],
  ['standard', 'rmsNorm: values near epsilon', given(rmsNorm, [2, 1, 1031], 0.003)],
  ['standard', 'rmsNorm: three columns', given(rmsNorm, [5, 3, 3], 1000)],
  ['full', 'rmsNorm: 7168 columns', given(rmsNorm, [9, 1, 7168], 30)],
  ['full', 'rmsNorm: more than 65,535 lines', given(rmsNorm, [700, 96, 16], 3)],
  ['quick', 'depthMix: five sources', given(depthMix, [2, 5, 77], 3)],
  ['standard', 'depthMix: one source', given(depthMix, [3, 1, 48], 3)],
  ['standard', 'depthMix: 128 sources', given(depthMix, [3, 128, 35], 3)],
  ['standard', 'depthMix: scores too large for exp', given(depthMix, [4, 9, 64], 300)],
  ['full', 'depthMix: 7168 columns', given(depthMix, [5, 9, 7168], 3)],
  ['quick', 'combine: 16 expert outputs', given(combine, [3, 16, 45])],
  ['quick', 'combine: adds in the order of the expert outputs', combineOrder],
  ['full', 'combine: 3584 columns', given(combine, [7, 16, 3584])],
  ['quick', 'rotate: both pairings', given(rotate, [3, 2, 22])],
  ['standard', 'rotate: 128 columns', given(rotate, [9, 5, 128])],
  ['standard', 'lines: same bits for any rows', given(sameForAnyRows, [75, 3, 38])],
  ['full', 'lines: same bits for any of 300 wide rows', given(sameForAnyRows, [300, 2, 1030])],
];
