// What `--draft auto` loses when lookup finds a long match at every step, and every one is wrong.
//
// The answer is drawn at so high a temperature that all tokens weigh the same. A draw then depends only on the seed and
// its position, so the answer is known before the prompt is written. For each of the answer's tokens, the prompt holds the
// 32 before it, followed by a wrong one. The engine, lookup and the controller run unchanged.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { longestMatch, MAX_MATCH } from '../../coordinator/drafting/ngram.js';
import type { Engine, EngineOptions, GenerationRequest } from '../../coordinator/types.js';
import { choose } from '../../gpu-worker/sampling/sample.js';
import { bundledModelRoot } from '../../model/bundled.js';
import { readConfig } from '../../model/config.js';
import { openEngine } from '../../setup/open/engine.js';
import { markdownTable } from '../../support/text-table.js';
import { formatBytes, sum } from '../../support/units.js';
import { spreadOf } from '../harness/spread.js';
import { formatRange, formatSeconds } from '../harness/text.js';
import { pacedMiniature, type Pace } from './paced.js';

/** The prefill yields one more, which is not timed. */
const DECODED_TOKENS = 200;
const UNIFORM = { temperature: Number.MAX_VALUE, topP: 1, seed: 1 };
const COPYING = { promptIds: [5, 5, 5], maxNew: 200, logitBias: { 5: 100 } };

interface Arm {
  readonly name: string;
  readonly draft: EngineOptions['draft'];
  /**
   * The temperature of an earlier request, on which lookup is always right and rows are cheap. Greedy and sampled
   * requests are calibrated apart, so only a sampled one also teaches the controller to trust lookup in the trial.
   */
  readonly copiesAt?: number;
  /** Whether the prompt is also given as the prediction, which the controller believes more. */
  readonly predicts?: boolean;
}

const ARMS: readonly Arm[] = [
  { name: 'off', draft: 'off' },
  { name: 'auto', draft: 'auto' },
  { name: 'auto, after a greedy copy', draft: 'auto', copiesAt: 0 },
  { name: 'auto, after a sampled copy', draft: 'auto', copiesAt: 1 },
  { name: 'auto, with a wrong prediction too', draft: 'auto', predicts: true },
];

interface Trap {
  readonly promptIds: readonly number[];
  readonly answer: readonly number[];
}

/** Throws unless lookup really finds a wrong match of the greatest length before each token of the answer. */
export function trapOf(tokens: number, vocabulary: number): Trap {
  const length = tokens * (MAX_MATCH + 1) + MAX_MATCH;
  const flat = new Float32Array(vocabulary);
  const text = Array.from({ length: MAX_MATCH + tokens }, (_, at) => {
    return choose(flat, UNIFORM, length - MAX_MATCH + at)?.id ?? 0;
  });
  const answer = text.slice(MAX_MATCH);
  const decoys = answer.flatMap((id, at) => [...text.slice(at, at + MAX_MATCH), (id + 1) % vocabulary]);
  const promptIds = [...decoys, ...text.slice(0, MAX_MATCH)];
  for (const [at, id] of answer.entries()) {
    const history = [...promptIds, ...answer.slice(0, at)];
    const match = longestMatch(history, history);
    if (match.length < MAX_MATCH || history[match.next] === id) throw new Error(`token ${at} has no long, wrong match`);
  }
  return { promptIds, answer };
}

interface Trial {
  readonly seconds: number;
  readonly passes: number;
  readonly drafts: number;
  readonly accepted: number;
  readonly bytes: number;
}

async function idsOf(generation: AsyncIterable<{ id: number }>, onFirst?: () => void): Promise<number[]> {
  const ids: number[] = [];
  for await (const { id } of generation) if (ids.push(id) === 1) onFirst?.();
  return ids;
}

async function decode(engine: Engine, request: GenerationRequest, answer: readonly number[]): Promise<Trial> {
  const bytesRead = (): number => sum(engine.status().drives.map(({ bytes }) => bytes));
  const generation = engine.generate(request);
  let before = { passes: 0, bytes: 0 };
  const ids = await idsOf(generation, () => (before = { passes: generation.stats.passes, bytes: bytesRead() }));
  if (ids.join() !== answer.join()) throw new Error('the answer is not the one that the prompt was written for');
  const { decodeSeconds: seconds, passes, draftsProposed: drafts, draftsAccepted: accepted } = generation.stats;
  return { seconds, passes: passes - before.passes, drafts, accepted, bytes: bytesRead() - before.bytes };
}

async function measure(options: EngineOptions, arm: Arm, { promptIds, answer }: Trap): Promise<Trial> {
  const engine = await openEngine({ ...options, draft: arm.draft });
  try {
    if (arm.copiesAt !== undefined) await idsOf(engine.generate({ ...COPYING, temperature: arm.copiesAt }));
    const predictedIds = arm.predicts ? promptIds : undefined;
    const request = { ...UNIFORM, promptIds, predictedIds, maxNew: answer.length, ignoreStop: true };
    return await decode(engine, request, answer);
  } finally {
    await engine.close();
  }
}

function rowOf({ name }: Arm, trials: readonly Trial[], off: readonly Trial[]): string[] {
  const median = (of: (trial: Trial, rep: number) => number): number => spreadOf(trials.map(of)).median;
  const againstOff = (field: 'seconds' | 'bytes'): string =>
    `${(100 * median((trial, rep) => trial[field] / off[rep][field])).toFixed(1)}%`;
  const seconds = spreadOf(trials.map((trial) => trial.seconds));
  return [
    name,
    `${formatSeconds(seconds.median)} (${formatRange(seconds)})`,
    againstOff('seconds'),
    String(median(({ passes }) => passes)),
    String(median(({ passes, drafts }) => passes + drafts)),
    String(median(({ accepted }) => accepted)),
    formatBytes(median(({ bytes }) => bytes)),
    againstOff('bytes'),
  ];
}

const HEADINGS = ['Wrong matches', 'Decoding', 'Time ÷ off', 'Passes', 'Rows', 'Accepted', 'Read', 'Read ÷ off'];

/** Each trial has a new engine. The arms take turns, starting one further on in each repetition. */
export async function benchWrongMatches(pace: Pace, reps: number): Promise<string> {
  const trap = trapOf(1 + DECODED_TOKENS, readConfig(bundledModelRoot).vocabulary);
  // The long prompt is prefilled once, and later trials resume from its saved state.
  const stateDir = await mkdtemp(join(tmpdir(), 'deltafin-drafting-'));
  const trials = ARMS.map((): Trial[] => []);
  try {
    for (let turn = 0; turn < reps * ARMS.length; turn++) {
      const arm = (turn + Math.floor(turn / ARMS.length)) % ARMS.length;
      trials[arm].push(await measure({ ...pacedMiniature(pace), stateDir }, ARMS[arm], trap));
    }
  } finally {
    await rm(stateDir, { recursive: true });
  }
  return markdownTable(
    HEADINGS,
    ARMS.map((arm, index) => rowOf(arm, trials[index], trials[0])),
  );
}
