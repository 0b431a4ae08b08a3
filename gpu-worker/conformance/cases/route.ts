// The router's choice of experts and their shares, and a drafter's choice of a token.
import { sigmoid } from '../formulas.js';
import { Grid, shapeOf } from '../grid.js';
import { expectRowInvariance } from '../invariance.js';
import { expectSame, expectThat, given, type Case, type CaseRun } from '../case-run.js';

const SCALING = 2.5;

function expectRoutes(run: CaseRun, logits: Grid, bias: Grid, choices: number): void {
  const [ids, shares] = [run.blank([logits.rows, 1, choices]), run.blank([logits.rows, 1, choices])];
  run.backend.route(ids, shares, run.upload(logits), run.upload(bias), SCALING);
  const scores = logits.map(sigmoid);
  const wantedIds = Grid.ofLines(shapeOf(ids), (row) => {
    const ranks = scores.line(row).map((score, id) => score + bias.values[id]);
    return [...ranks.keys()].sort((a, b) => ranks[b] - ranks[a] || a - b).slice(0, choices);
  });
  expectSame(run.download(ids, Int32Array), wantedIds, 'ids');
  const wantedShares = Grid.ofLines(shapeOf(ids), (row) => {
    const chosen = wantedIds.line(row).map((id) => scores.line(row)[id]);
    const total = chosen.reduce((a, b) => a + b) + 1e-20;
    return chosen.map((score) => (score / total) * SCALING);
  });
  run.expectClose(shares, wantedShares);
}

/** Inputs lie on a coarse lattice, so two ranks are either equal, which is common, or too far apart for rounding. */
function withTies(run: CaseRun, rows: number, experts: number, choices: number): void {
  const logits = new Grid([rows, 1, experts]).map(() => run.random.below(24) / 4 - 3);
  const bias = new Grid([1, 1, experts]).map(() => run.random.below(5) / 16 - 0.125);
  expectRoutes(run, logits, bias, choices);
}

function vanishingScores(run: CaseRun): void {
  const logits = Grid.ofLines([3, 1, 40], (row) => new Float64Array(40).fill([-46, -1000, 1000][row]));
  expectRoutes(
    run,
    logits,
    new Grid([1, 1, 40]).map((_, id) => (id % 7) - 8),
    6,
  );
}

function notNumbers(run: CaseRun): void {
  const [experts, choices] = [70, 16];
  const logits = run.random.grid([4, 1, experts]);
  logits.line(0).fill(NaN);
  logits.line(1).fill(NaN, 5);
  logits.line(2).fill(NaN, 33, 34);
  logits.line(3).fill(-Infinity).fill(Infinity, 60);
  const [ids, shares] = [run.blank([4, 1, choices]), run.blank([4, 1, choices])];
  run.backend.route(ids, shares, run.upload(logits), run.upload(run.random.grid([1, 1, experts])), 1);
  run.download(ids, Int32Array).forEachLine((line, row) => {
    const valid = new Set(line).size === choices && line.every((id) => id >= 0 && id < experts);
    expectThat(valid, `row ${row} has the ids ${line.join(' ')}`);
  });
  run.outputs.pop(); // Backends may differ on which ids these are.
}

function sameForAnyRows(run: CaseRun): void {
  const [logits, bias] = [run.random.grid([75, 1, 112], 4), run.upload(run.random.grid([1, 1, 112], 0.1))];
  expectRowInvariance(run, [logits], [75, 1, 16], (shares, [input]) =>
    run.backend.route(run.blank(shapeOf(shares)), shares, input, bias, SCALING),
  );
}

/** After the rows of ties come one with NaN in it, one of nothing else, and one whose peak is last. */
function firstLargest(run: CaseRun, cols: number): void {
  const x = new Grid([6, 1, cols]).map(() => run.random.below(Math.ceil(cols / 4)) - cols);
  x.line(3).fill(NaN, 0, cols >> 1);
  x.line(4).fill(NaN);
  x.line(5).fill(0.5, cols - 1);
  const out = run.blank([6, 1, 2]);
  run.backend.argmax(out, run.upload(x));
  const wanted = Grid.ofLines(shapeOf(out), (row) => {
    const peak = x.line(row).reduce((most, value) => (value > most ? value : most), -Infinity);
    const col = Math.max(0, x.line(row).indexOf(peak));
    return [col, x.line(row)[col]];
  });
  run.expectExactly(out, wanted);
}

/** Logits as a model gives them: one far above the rest, whose small terms must not be lost. The last row has a NaN. */
function softmaxSum(run: CaseRun, cols: number): void {
  const x = run.random.grid([3, 1, cols], 2);
  x.line(1).fill(18, 5, 6);
  x.line(2).fill(NaN, 7, 8);
  const out = run.blank([3, 1, 3]);
  run.backend.argmax(out, run.upload(x));
  const got = run.download(out);
  for (const row of [0, 1]) {
    const [, peak, sum] = got.line(row);
    const wanted = x.line(row).reduce((total, value) => total + Math.exp(value - peak), 0);
    expectThat(Math.abs(sum / wanted - 1) < 2e-6, `row ${row} sums to ${sum} and should to ${wanted}`);
  }
  expectThat(Number.isNaN(got.line(2)[2]), 'a NaN does not reach the sum');
}

export const routeCases: Case[] = [
  ['quick', 'route: 16 of 896, with ties', given(withTies, 2, 896, 16)],
  ['standard', 'route: 3 of 13', given(withTies, 37, 13, 3)],
  ['standard', 'route: all of 5', given(withTies, 2, 5, 5)],
  ['standard', 'route: 64 of 4096', given(withTies, 2, 4096, 64)],
  ['standard', 'route: vanishing scores and negative ranks', vanishingScores],
  ['quick', 'route: NaN logits still give distinct ids', notNumbers],
  ['standard', 'route: same bits for any rows', sameForAnyRows],
  ['quick', 'argmax: ties and NaN', given(firstLargest, 70)],
  ['standard', 'argmax: one column', given(firstLargest, 1)],
  ['standard', 'argmax: 163,840 columns', given(firstLargest, 163_840)],
  ['quick', 'argmax: the softmax’s sum', given(softmaxSum, 70)],
  ['standard', 'argmax: the softmax’s sum over 163,840 columns', given(softmaxSum, 163_840)],
];
