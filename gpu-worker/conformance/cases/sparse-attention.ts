// The operations of sparse attention: the index keys' norm, the choice of keys, and attention over that choice.
import type { Tensor } from '../../backend/backend.js';
import { sliceCols, sliceRows } from '../../backend/tensor.js';
import { expectSame, expectThat, given, toleranceFor, type Case, type CaseRun } from '../case-run.js';
import { dot, inverseRms, tabulate } from '../formulas.js';
import { Grid, shapeOf, type Shape } from '../grid.js';
import { chunksOf } from '../invariance.js';

function layerNorm(run: CaseRun, shape: Shape): void {
  const cols = shape[2];
  // Small enough for the epsilon to matter, and off centre.
  const x = run.random.grid(shape, 0.01).map((value) => Math.fround(value + 0.004));
  const [weight, bias] = [run.random.grid([1, 1, cols]), run.random.grid([1, 1, cols])];
  const [out, inPlace] = [run.blank(shape), run.upload(x)];
  for (const target of [out, inPlace])
    run.backend.layerNorm(target, inPlace, run.upload(weight), run.upload(bias), 1e-5);
  const wanted = Grid.ofLines(shape, (row, head) => {
    const mean = x.line(row, head).reduce((sum, value) => sum + value) / cols;
    const centred = x.line(row, head).map((value) => value - mean);
    const scale = inverseRms(centred, 1e-5);
    return centred.map((value, i) => weight.values[i] * value * scale + bias.values[i]);
  });
  run.expectClose(out, wanted, toleranceFor(cols));
  run.expectExactly(inPlace, run.download(out), 'in place');
}

interface Indexer {
  readonly q: Grid;
  readonly weights: Grid;
  readonly keys: Grid;
}

const randomIndexer = ({ random }: CaseRun, [rows, heads, cols]: Shape, keys: number): Indexer => ({
  q: random.grid([rows, heads, cols]),
  weights: random.grid([rows, heads, 1]),
  keys: random.grid([keys, 1, cols]),
});

/** Selects for each of the given runs of rows in a call of its own. */
function select(run: CaseRun, indexer: Indexer, keep: number, chunks = [[0, indexer.q.rows]]): Grid {
  const [q, weights, keys] = [
    run.upload(indexer.q, 'padded'),
    run.upload(indexer.weights),
    run.upload(indexer.keys, 'padded'),
  ];
  const ids = run.blank([q.rows, 1, keep]);
  for (const [first, rows] of chunks) {
    const seen = sliceRows(keys, 0, keys.rows - q.rows + first + rows);
    const rowsOf = (tensor: Tensor): Tensor => sliceRows(tensor, first, rows);
    run.backend.selectKeys(rowsOf(ids), rowsOf(q), rowsOf(weights), seen);
  }
  const chosen = run.download(ids, Int32Array);
  chosen.forEachLine((line, row) => {
    const isInOrder = line.every((id, i) => id > (i === 0 ? -1 : line[i - 1]) && id <= keys.rows - q.rows + row);
    expectThat(isInOrder, `the ids of row ${row} do not ascend within the keys that it sees`);
  });
  return chosen;
}

/** Small whole numbers make every score exact in any order of summation, and many scores equal, to zero above all. */
function withTies(run: CaseRun, shape: Shape, keyCount: number, keep: number, sign = 0): void {
  const random = randomIndexer(run, shape, keyCount);
  const [q, keys] = [random.q, random.keys].map((grid) => grid.map((value) => Math.round(1.2 * value)));
  const weights = random.weights.map((value) => Math.round(2 * value + 2 * sign));
  const wanted = Grid.ofLines([q.rows, 1, keep], (row) => {
    const scores = tabulate(keyCount - q.rows + row + 1, (key) => {
      let score = 0;
      for (let head = 0; head < q.heads; head++) {
        score += weights.line(row, head)[0] * Math.max(0, dot(q.line(row, head), keys.line(key)));
      }
      return score;
    });
    const best = [...scores.keys()].sort((a, b) => scores[b] - scores[a] || a - b);
    return Float64Array.from(best.slice(0, keep)).sort();
  });
  expectSame(select(run, { q, weights, keys }, keep), wanted, 'with ties going to the earlier key');
}

/** The keys differ only in their last bits, so the choice turns on how each score is rounded. */
function sameForAnyChunks(run: CaseRun, shape: Shape, keyCount: number, keep: number): void {
  const random = randomIndexer(run, shape, keyCount);
  const keys = random.keys.map((value, i) => Math.fround(random.keys.values[i % shape[2]] + 2e-7 * value));
  const indexer = { ...random, keys };
  expectSame(select(run, indexer, keep, chunksOf(shape[0])), select(run, indexer, keep), 'in chunks');
  run.outputs.length = 0; // Backends round differently, and so choose differently here.
}

/** Scores that differ only in their last bits are told apart, and NaN leaves the ids sound. */
function finestScores(run: CaseRun): void {
  const unit = Grid.ofLines([1, 1, 16], () => [1]);
  const keys = Grid.ofLines([600, 1, 16], (key) => [1 + ((key * 7) % 600) * 2 ** -20]);
  const wanted = [...Array(600).keys()].filter((key) => (key * 7) % 600 >= 300);
  const ids = select(run, { q: unit, weights: Grid.ofLines([1, 1, 1], () => [1]), keys }, 300);
  expectSame(ids, new Grid([1, 1, 300], Float64Array.from(wanted)), 'among close scores');
  select(run, { q: unit, weights: Grid.ofLines([1, 1, 1], () => [NaN]), keys }, 300);
  run.outputs.pop();
}

function attendSelected(run: CaseRun, shape: Shape, keyCount: number, keep: number, valueCols: number): void {
  const { backend, random } = run;
  const [rows, heads, cols] = shape;
  const [entries, q] = [random.grid([keyCount, 1, cols]), run.upload(random.grid(shape), 'padded')];
  const chosen = Int32Array.from({ length: rows * keep }, () => random.below(keyCount));
  chosen.set([-1, keyCount].slice(0, keep));
  const [ids, keys] = [run.blank([rows, 1, keep], 'dense'), run.upload(entries, 'padded')];
  backend.write(ids.buffer, ids.offset, chosen);
  const [out, wanted] = [run.blank([rows, heads, valueCols], 'padded'), run.blank([rows, heads, valueCols], 'padded')];
  backend.attendSelected(out, q, keys, sliceCols(keys, 0, valueCols), ids, 0.3);
  const gathered = run.blank([keep, 1, cols], 'dense');
  for (let row = 0; row < rows; row++) {
    const lines = Grid.ofLines(shapeOf(gathered), (i) =>
      entries.line(Math.min(chosen[row * keep + i] >>> 0, keyCount - 1)),
    );
    backend.write(gathered.buffer, gathered.offset, new Float32Array(lines.values));
    const values = sliceCols(gathered, 0, valueCols);
    backend.attend(sliceRows(wanted, row, 1), sliceRows(q, row, 1), gathered, values, 0.3, false);
  }
  run.expectExactly(out, run.download(wanted), 'against attention over a copy of those keys');
}

export const sparseAttentionCases: Case[] = [
  ['quick', 'layerNorm: 3×2×45', given(layerNorm, [3, 2, 45])],
  ['standard', 'layerNorm: 2×1×2100', given(layerNorm, [2, 1, 2100])],
  ['quick', 'selectKeys: 8 of 40, with ties', given(withTies, [3, 13, 32], 40, 8)],
  ['standard', 'selectKeys: all that the first row sees', given(withTies, [20, 2, 16], 24, 5)],
  ['standard', 'selectKeys: ties between −0 and +0', given(withTies, [2, 1, 16], 1300, 333, -1)],
  ['standard', 'selectKeys: 64 heads, one key kept', given(withTies, [1, 64, 16], 140, 1)],
  ['standard', 'selectKeys: close scores, and NaN', finestScores],
  ['standard', 'selectKeys: the same for any chunks', given(sameForAnyChunks, [14, 7, 32], 150, 30)],
  ['full', 'selectKeys: the real shape', given(withTies, [5, 32, 128], 4500, 2048)],
  ['full', 'selectKeys: 131,077 keys', given(withTies, [2, 3, 16], 131_077, 2048)],
  ['full', 'selectKeys: the same for any chunks of 600 rows', given(sameForAnyChunks, [600, 2, 16], 131_077, 2048)],
  ['quick', 'attendSelected: 8 of 40', given(attendSelected, [3, 5, 48], 40, 8, 32)],
  ['standard', 'attendSelected: 530 of 700', given(attendSelected, [2, 2, 32], 700, 530, 16)],
  ['full', 'attendSelected: the real shape', given(attendSelected, [3, 96, 576], 5000, 2048, 512)],
  ['full', 'attendSelected: 340 rows', given(attendSelected, [340, 96, 16], 5000, 2048, 16)],
];
