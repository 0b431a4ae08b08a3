// Routed experts on MXFP4 weights.
import type { ExpertJob, ExpertPiece } from '../../backend/backend.js';
import { GATE_CAP, UP_CAP } from '../formulas.js';
import { Grid, shapeOf } from '../grid.js';
import { expectRowInvariance } from '../invariance.js';
import { Mxfp4Expert } from '../mxfp4-expert.js';
import { given, toleranceFor, type Case, type CaseRun } from '../case-run.js';
import type { Level } from '../levels.js';

type Size = readonly [rows: number, choices: number, experts: number, latent: number, inner: number];

const randomExperts = (run: CaseRun, [, , count, latent, inner]: Size): Mxfp4Expert[] =>
  Array.from({ length: count }, () => new Mxfp4Expert(run, latent, inner));

/** `owners` names the expert of each expert output. Outputs are listed last first, since no order is promised. */
function jobsFor(placed: readonly ExpertPiece[][], owners: readonly number[]): ExpertJob[] {
  return placed.map((pieces, expert) => ({
    pieces,
    outputs: Int32Array.from(owners.keys())
      .filter((output) => owners[output] === expert)
      .reverse(),
  }));
}

/** Every fifth output belongs to no job, and must be left alone. */
function expectOutputs(run: CaseRun, experts: readonly Mxfp4Expert[], x: Grid, choices: number): void {
  const { latent, inner } = experts[0];
  const owners = Array.from({ length: x.rows * choices }, (_, output) =>
    output % 5 === 4 ? -1 : output % experts.length,
  );
  const placed = experts.map((expert, index) => (index % 3 === 1 ? expert.upload() : expert.scatter(index ? 1 : 20)));
  const out = run.blank([x.rows, choices, latent]);
  run.backend.experts(out, run.upload(x), jobsFor(placed, owners), inner, GATE_CAP, UP_CAP);
  const wanted = Grid.ofLines(shapeOf(out), (row, choice) => {
    const owner = owners[row * choices + choice];
    return owner < 0 ? new Float64Array(latent).fill(NaN) : experts[owner].apply(x.line(row));
  });
  run.expectClose(out, wanted, 3 * toleranceFor(latent));
}

function againstFloat64(run: CaseRun, size: Size): void {
  const [rows, choices, , latent] = size;
  expectOutputs(run, randomExperts(run, size), run.random.grid([rows, 1, latent]), choices);
}

/** Moves the scales of w1 and w3 by `shift` and the activations the other way, so that the results stay ordinary. */
function shiftedScales(run: CaseRun, shift: number): void {
  const expert = new Mxfp4Expert(run, 64, 64);
  for (const matrix of ['gate', 'up', 'down'] as const) {
    expert.changeScales(matrix, (scale) => scale + (matrix === 'down' ? -shift / 2 : shift));
  }
  expectOutputs(run, [expert], run.random.grid([3, 1, 64], 2 ** -shift), 1);
}

/** Scale 0 is 2^−127, which is no normal float32, and is what a group of zeros is stored with. */
function smallestScales(run: CaseRun): void {
  const expert = new Mxfp4Expert(run, 128, 128);
  for (const matrix of ['gate', 'up', 'down'] as const) {
    expert.changeScales(matrix, (scale, index) => (index % 3 === 0 ? index % 2 : scale));
  }
  expectOutputs(run, [expert], run.random.grid([2, 1, 128]), 1);
}

/** All rows go in one call, on whole experts. Fewer go one expert a call, last first, on scattered pieces. */
function sameForAnyRows(run: CaseRun, size: Size): void {
  const [rows, choices, count, latent, inner] = size;
  const experts = randomExperts(run, size);
  const [whole, scattered] = [experts.map((expert) => expert.upload()), experts.map((expert) => expert.scatter(9))];
  const owners = Array.from({ length: rows * choices }, () => run.random.below(count));
  expectRowInvariance(run, [run.random.grid([rows, 1, latent])], [rows, choices, latent], (out, [x], first) => {
    const ownersHere = owners.slice(first * choices, (first + x.rows) * choices);
    const calls = x.rows === rows ? [jobsFor(whole, ownersHere)] : jobsFor(scattered, ownersHere).map((job) => [job]);
    for (const jobs of calls.reverse()) run.backend.experts(out, x, jobs, inner, GATE_CAP, UP_CAP);
  });
}

const SIZES: [Level, Size][] = [
  ['quick', [1, 4, 3, 96, 64]],
  ['quick', [6, 2, 2, 32, 96]],
  ['standard', [1, 1, 1, 32, 32]],
  ['standard', [1, 20, 20, 64, 32]],
  ['standard', [4, 1, 1, 1568, 32]],
  ['standard', [3, 1, 1, 32, 2080]],
  ['standard', [9, 3, 4, 160, 224]],
  ['standard', [50, 4, 150, 32, 32]],
  ['standard', [140, 2, 2, 32, 64]],
  ['full', [1, 3, 3, 3584, 3072]],
  ['full', [11, 1, 1, 3584, 3072]],
];

const INVARIANTS: [Level, Size][] = [
  ['quick', [4, 2, 2, 64, 32]],
  ['standard', [300, 1, 1, 32, 32]],
  ['standard', [20, 3, 5, 96, 160]],
  ['full', [75, 2, 2, 3584, 3072]],
];

const describe = ([rows, choices, experts, latent, inner]: Size): string =>
  `${rows}×${choices} outputs on ${experts} of ${latent}×${inner}`;

export const expertCases: Case[] = [
  ...SIZES.map(([level, size]): Case => [level, `experts: ${describe(size)}`, given(againstFloat64, size)]),
  ['standard', 'experts: very large scales', given(shiftedScales, 90)],
  ['standard', 'experts: very small scales', given(shiftedScales, -110)],
  ['standard', 'experts: scale bytes 0 and 1', smallestScales],
  ...INVARIANTS.map(([level, size]): Case => [
    level,
    `experts: same bits for any rows of ${describe(size)}`,
    given(sameForAnyRows, size),
  ]),
];
