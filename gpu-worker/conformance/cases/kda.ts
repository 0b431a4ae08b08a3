// The two recurrent operations. Each runs whole against float64, then in chunks against itself.
import type { StateRun, Tensor } from '../../backend/backend.js';
import { sliceRows } from '../../backend/tensor.js';
import { dot, sigmoid, silu, tabulate, weightedSum } from '../formulas.js';
import { Grid, shapeOf, type Shape } from '../grid.js';
import { chunksOf } from '../invariance.js';
import type { OperandLayout } from '../operand.js';
import { given, TOLERANCE, type Case, type CaseRun } from '../case-run.js';

const LOWER_BOUND = -5;

interface Recurrence {
  readonly inputs: readonly Grid[];
  readonly state: Grid;
  readonly stateLayouts: readonly [whole: OperandLayout, chunked: OperandLayout];
  readonly wanted: { readonly out: Grid; readonly state: Grid };
  readonly tolerance: number;
  readonly compute: (out: Tensor, inputs: Tensor[], state: Tensor) => void;
}

function checkRecurrence(run: CaseRun, { inputs, state, stateLayouts, wanted, tolerance, compute }: Recurrence): void {
  const shape = shapeOf(wanted.out);
  const [wholeOut, wholeState] = [run.blank(shape), run.upload(state, stateLayouts[0])];
  compute(
    wholeOut,
    inputs.map((grid) => run.upload(grid)),
    wholeState,
  );
  run.expectClose(wholeOut, wanted.out, tolerance);
  run.expectClose(wholeState, wanted.state, tolerance);

  const [out, carried] = [run.blank(shape, 'dense'), run.upload(state, stateLayouts[1])];
  for (const [first, count] of chunksOf(out.rows)) {
    const slices = inputs.map((grid) => run.upload(grid.sliceRows(first, count), 'dense'));
    compute(sliceRows(out, first, count), slices, carried);
  }
  run.expectExactly(out, run.download(wholeOut), 'output in chunks');
  run.expectExactly(carried, run.download(wholeState), 'state after chunks');
}

function shortConv(run: CaseRun, rows: number, cols: number, width: number): void {
  const { random } = run;
  const [x, taps, history] = [
    random.grid([rows, 1, cols], 3),
    random.grid([cols, 1, width]),
    random.grid([width - 1, 1, cols], 3),
  ];
  const timeline = Grid.ofLines([width - 1 + rows, 1, cols], (row) =>
    row < history.rows ? history.line(row) : x.line(row - history.rows),
  );
  const out = x.map((_, i) =>
    silu(
      dot(
        taps.line(i % cols),
        tabulate(width, (tap) => timeline.values[i + tap * cols]),
      ),
    ),
  );
  const tapTensor = run.upload(taps, width === 4 ? 'shifted' : 'loose');
  checkRecurrence(run, {
    inputs: [x],
    state: history,
    stateLayouts: ['loose', 'dense'],
    wanted: { out, state: timeline.sliceRows(rows, width - 1) },
    tolerance: TOLERANCE,
    compute: (target, [input], state) => run.backend.shortConv(target, input, tapTensor, state),
  });
}

function unit(line: Float64Array): Float64Array {
  const scale = 1 / Math.sqrt(dot(line, line) + 1e-6);
  return line.map((value) => value * scale);
}

function referenceScan([q, k, v, forget, beta]: Grid[], bias: Grid, rate: Grid, before: Grid): Recurrence['wanted'] {
  const state = before.map((value) => value);
  const out = Grid.ofLines(shapeOf(q), (row, head) => {
    const stateLine = (key: number): Float64Array => state.line(head, key);
    const key = unit(k.line(row, head));
    const decay = forget
      .line(row, head)
      .map((value, i) => Math.exp(LOWER_BOUND * sigmoid(rate.values[head] * (value + bias.line(0, head)[i]))));
    const recalled = weightedSum(
      key.map((value, i) => value * decay[i]),
      stateLine,
    );
    const change = v.line(row, head).map((value, j) => sigmoid(beta.line(row, head)[0]) * (value - recalled[j]));
    for (let i = 0; i < key.length; i++) {
      const line = stateLine(i);
      for (let j = 0; j < line.length; j++) line[j] = line[j] * decay[i] + key[i] * change[j];
    }
    return weightedSum(unit(q.line(row, head)), stateLine).map((value) => value / Math.sqrt(q.cols));
  });
  return { out, state };
}

function deltaScan(run: CaseRun, shape: Shape): void {
  const { random } = run;
  const [rows, heads, size] = shape;
  const [q, k, v, forget] = [random.grid(shape), random.grid(shape), random.grid(shape), random.grid(shape, 2)];
  // Small enough for the 1e-6 under the root to matter.
  for (const line of [q.line(0), k.line(0)]) line.set(line.map((value) => value / 4096));
  const inputs = [q, k, v, forget, random.grid([rows, heads, 1], 3)];
  // Mostly negative, so that some channels remember for many rows.
  const bias = random.grid([1, heads, size], 3).map((value) => Math.fround(value - 3));
  const rate = random.grid([1, heads, 1], 0.5).map((value) => Math.fround(value + 1));
  const state = random.grid([heads, size, size]);
  const [biasTensor, rateTensor] = [run.upload(bias), run.upload(rate)];
  checkRecurrence(run, {
    inputs,
    state,
    stateLayouts: ['shifted', 'dense'],
    wanted: referenceScan(inputs, bias, rate, state),
    tolerance: 4 * TOLERANCE,
    compute: (out, [q, k, v, forget, beta], carried) =>
      run.backend.deltaScan(out, q, k, v, forget, beta, biasTensor, rateTensor, carried, LOWER_BOUND),
  });
}

/**
 * Both operations over many sequences at once, against one call for each. A row between two runs belongs to
 * neither. Every other run only reads its state.
 */
function manyRuns(run: CaseRun, lengths: readonly number[], heads: number, size: number): void {
  const { backend, random } = run;
  const rows = lengths.reduce((total, length) => total + length + 1, 0);
  const upload = (...shape: Shape): Tensor => run.upload(random.grid(shape));
  const expectSameAsAlone = (
    [outShape, [stateRows, ...stateLine]]: [Shape, Shape],
    together: (out: Tensor, runs: StateRun[]) => void,
    alone: (rowsOf: (tensor: Tensor) => Tensor, out: Tensor, state: Tensor) => void,
  ): void => {
    const before = random.grid([lengths.length * stateRows, ...stateLine]);
    const [got, wanted] = [0, 1].map(() => {
      const states = run.upload(before, 'shifted');
      let end = 0;
      const runs = lengths.map((length, index) => ({
        row: (end += length + 1) - length,
        rows: length,
        state: sliceRows(states, (lengths.length - 1 - index) * stateRows, stateRows),
        readOnly: index % 2 === 0,
      }));
      return { out: run.blank(outShape), states, runs };
    });
    const spare = run.blank([stateRows, ...stateLine], 'dense');
    together(got.out, got.runs);
    for (const { row, rows: length, state, readOnly } of wanted.runs) {
      const advanced = readOnly ? spare : state;
      if (readOnly) backend.copy(spare, state);
      alone((tensor) => sliceRows(tensor, row, length), wanted.out, advanced);
    }
    run.expectExactly(got.out, run.download(wanted.out), 'output, against a call for each run');
    run.expectExactly(got.states, run.download(wanted.states), 'state, against a call for each run');
  };

  const cols = heads * size + 5;
  const [x, taps] = [upload(rows, 1, cols), upload(cols, 1, 4)];
  expectSameAsAlone(
    [shapeOf(x), [3, 1, cols]],
    (out, runs) => backend.shortConvRuns(out, x, taps, runs),
    (rowsOf, out, state) => backend.shortConv(rowsOf(out), rowsOf(x), taps, state),
  );
  const [q, k, v, forget] = [0, 1, 2, 3].map(() => upload(rows, heads, size));
  const [beta, bias, rate] = [upload(rows, heads, 1), upload(1, heads, size), upload(1, heads, 1)];
  expectSameAsAlone(
    [shapeOf(q), [heads, size, size]],
    (out, runs) => backend.deltaScanRuns(out, q, k, v, forget, beta, bias, rate, runs, LOWER_BOUND),
    (of, out, state) =>
      backend.deltaScan(of(out), of(q), of(k), of(v), of(forget), of(beta), bias, rate, state, LOWER_BOUND),
  );
}

export const kdaCases: Case[] = [
  ['quick', 'shortConv: 7 rows', given(shortConv, 7, 37, 4)],
  ['standard', 'shortConv: fewer rows than history', given(shortConv, 2, 70, 8)],
  ['standard', 'shortConv: two taps', given(shortConv, 5, 3, 2)],
  ['standard', 'shortConv: 300 rows', given(shortConv, 300, 41, 4)],
  ['full', 'shortConv: 12288 channels', given(shortConv, 14, 12288, 4)],
  ['quick', 'deltaScan: heads of 32', given(deltaScan, [4, 3, 32])],
  ['quick', 'deltaScan: a head of 128', given(deltaScan, [2, 1, 128])],
  ['standard', 'deltaScan: heads of 64', given(deltaScan, [14, 2, 64])],
  ['standard', 'deltaScan: 110 rows', given(deltaScan, [110, 1, 32])],
  ['quick', 'KDA runs: three sequences', given(manyRuns, [1, 2, 1], 1, 32)],
  ['standard', 'KDA runs: short and long', given(manyRuns, [16, 17, 18, 3], 2, 32)],
  ['standard', 'KDA runs: a lone one that only reads', given(manyRuns, [3], 1, 64)],
  ['full', 'KDA runs: 1,030 rows that only read', given(manyRuns, [1030, 2, 255], 1, 32)],
  [
    'full',
    'KDA runs: 450 sequences',
    given(
      manyRuns,
      Array.from({ length: 450 }, (_, index) => 1 + (index % 8)),
      2,
      64,
    ),
  ],
  ['full', 'KDA runs: 96 heads of 128', given(manyRuns, [1, 8, 40], 96, 128)],
  ['full', 'deltaScan: 96 heads of 128', given(deltaScan, [7, 96, 128])],
  ['full', 'deltaScan: 300 rows', given(deltaScan, [300, 3, 128])],
];
