// Sends many mixed requests, some of them abandoned, to show that memory stays flat and every slab slot comes back.
import { createHash } from 'node:crypto';
import pLimit from 'p-limit';
import { formatBytes } from '../../support/units.js';
import { isIdle, withServer, type Metrics, type ServerClient } from './process.js';

const CLIENTS = 12;
const ROUNDS = 10;
const LEAVING_SHARE = 0.3;
const LONGEST_STAY_MS = 400;
const OUTCOMES = ['completed', 'memo', 'cancelled', 'invalid', 'busy', 'failed'];
// A cache smaller than the model keeps slots turning over, and a small budget lets saved states reach their limit early.
const FLAGS = ['--parallel', '4', '--queue', '6', '--cache-gb', '0.004', '--context', '512', '--ram-gb', '1'];
const ADD_TOOL = { type: 'function', function: { name: 'add', parameters: { type: 'object' } } };

export interface SoakResult {
  readonly requests: number;
  readonly seconds: number;
  readonly outcomes: Readonly<Record<string, number>>;
  /** The server's resident memory after each tenth of the requests. */
  readonly residentBytes: readonly number[];
  readonly savedStateBytes: readonly number[];
  readonly leakedSlots: number;
  readonly isSameAnswerAfterwards: boolean;
}

/** The same numbers from 0 to 1 for the same request in every run. */
const diceOf = (index: number): number[] =>
  [...createHash('sha256').update(String(index)).digest()].map((byte) => byte / 256);

function mixedRequest([kind, a, b, length]: readonly number[]): [string, object] {
  const [x, y] = [a, b].map((die) => 10 + Math.floor(die * 90));
  const max_tokens = 1 + Math.floor(length * 12);
  const messages = [{ role: 'user', content: `What is ${x} + ${y}?` }];
  const requests: [string, object][] = [
    ['chat/completions', { messages, max_tokens }],
    ['chat/completions', { messages, max_tokens, reasoning_effort: 'none', temperature: 0.8, seed: x }],
    ['chat/completions', { messages, max_tokens, tools: [ADD_TOOL], logprobs: true, top_logprobs: 3 }],
    ['completions', { prompt: `${x} + ${y} =`, max_tokens, stop: '.' }],
    ['completions', { prompt: [x, y, x], max_tokens, temperature: 1, top_p: 0.9 }],
    ['completions', { prompt: 'Once upon a time', max_tokens }],
    ['chat/completions', { messages, max_tokens, n: 2, temperature: 1 }],
    ['completions', { prompt: 'far too long '.repeat(100 * x) }],
  ];
  return requests[Math.floor(kind * requests.length)];
}

async function send(server: ServerClient, index: number): Promise<void> {
  const [streams, leaves, stay, ...dice] = diceOf(index);
  const [route, body] = mixedRequest(dice);
  const signal = leaves < LEAVING_SHARE ? AbortSignal.timeout(Math.floor(stay * stay * LONGEST_STAY_MS)) : undefined;
  try {
    const response = await server.post(route, { ...body, stream: streams < 0.5 }, signal);
    await response.text();
    // Back off as a real client would. Otherwise most of the run would be refusals.
    if (response.status === 429) await server.metricsWhen((metrics) => metrics('queued_requests') < 3);
  } catch (error) {
    if (!signal?.aborted) throw error;
  }
}

export function benchSoak(requests: number): Promise<SoakResult> {
  return withServer(FLAGS, async (server) => {
    // The probe is sampled, so that the memo does not answer it.
    const probe = { prompt: 'The capital of France is', max_tokens: 8, logprobs: 5, temperature: 0.5, seed: 1 };
    const probeAnswer = async (): Promise<string> =>
      JSON.stringify((await server.complete('completions', probe)).choices);
    const firstAnswer = await probeAnswer();
    const startedAt = performance.now();
    const rounds: Metrics[] = [];
    for (let round = 0; round < ROUNDS; round++) {
      const [first, end] = [round, round + 1].map((edge) => Math.floor((edge * requests) / ROUNDS));
      const indexes = Array.from({ length: end - first }, (_, offset) => first + offset);
      await pLimit(CLIENTS).map(indexes, (index) => send(server, index));
      rounds.push(await server.metricsWhen(isIdle, 5));
    }
    const last = rounds[ROUNDS - 1];
    return {
      requests,
      seconds: (performance.now() - startedAt) / 1000,
      outcomes: Object.fromEntries(OUTCOMES.map((outcome) => [outcome, last(`requests_total{outcome="${outcome}"}`)])),
      residentBytes: rounds.map((metrics) => metrics('resident_memory_bytes')),
      savedStateBytes: rounds.map((metrics) => metrics('saved_state_bytes')),
      leakedSlots: last('slots{state="busy"}'),
      isSameAnswerAfterwards: (await probeAnswer()) === firstAnswer,
    };
  });
}

export function describeSoak(result: SoakResult): string {
  const outcomes = Object.entries(result.outcomes).map(([outcome, count]) => `${count} ${outcome}`);
  return [
    `${result.requests} mixed requests in ${result.seconds.toFixed(0)} s: ${outcomes.join(', ')}.`,
    `Resident after each tenth: ${result.residentBytes.map(formatBytes).join(', ')}.`,
    `Saved states within that: ${result.savedStateBytes.map(formatBytes).join(', ')}.`,
    `Slots leaked: ${result.leakedSlots}. A probe gets ${result.isSameAnswerAfterwards ? 'the same' : 'OTHER'} bits afterwards.`,
  ].join('\n');
}
