// Measures how quickly /healthz answers while the server is at its busiest.
import { setTimeout as sleep } from 'node:timers/promises';
import { request } from 'undici';
import { withServer, type ServerClient } from './process.js';

const PROBE_GAP_MS = 5;
const IDLE_MS = 1000;
const PREFILL_TOKENS = 4096;
const LARGE_PROMPT_BYTES = 20_000_000;
// K3's longest context. A shorter one would let the server refuse the large prompt by its size alone.
const CONTEXT = 1_048_576;

export interface Latency {
  readonly seconds: number;
  readonly probes: number;
  readonly medianMs: number;
  readonly worstMs: number;
}

export interface HealthResult {
  /** The latency of an idle server, which is the best possible. */
  readonly idle: Latency;
  readonly prefill: Latency;
  readonly tokenising: Latency;
  /** Tokenising stops once the prompt is known to be past the context. */
  readonly tokenisedTokens: number;
}

async function probeDuring(server: ServerClient, work: Promise<unknown>): Promise<Latency> {
  const startedAt = performance.now();
  const ended = work.then(() => true);
  const times: number[] = [];
  do {
    const sentAt = performance.now();
    await (await fetch(`${server.url}/healthz`)).text();
    times.push(performance.now() - sentAt);
  } while (!(await Promise.race([ended, sleep(PROBE_GAP_MS, false)])));
  times.sort((a, b) => a - b);
  const seconds = (performance.now() - startedAt) / 1000;
  return { seconds, probes: times.length, medianMs: times[times.length >> 1], worstMs: times[times.length - 1] };
}

export function benchHealth(): Promise<HealthResult> {
  const content = ''.padEnd(LARGE_PROMPT_BYTES, 'Together they watched the desert for 12 days. ');
  const largeBody = Buffer.from(JSON.stringify({ messages: [{ role: 'user', content }] }));
  const prompt = Array.from({ length: PREFILL_TOKENS }, (_, index) => (index * 7919) % 1789);

  return withServer(['--parallel', '1', '--context', String(CONTEXT)], async (server) => {
    await server.complete('completions', { prompt: 'Warm up', max_tokens: 1 });
    const idle = await probeDuring(server, sleep(IDLE_MS));
    const prefill = await probeDuring(server, server.complete('completions', { prompt, max_tokens: 1 }));
    // `fetch` would copy the body, which would stall this process's own probes.
    const sent = request(`${server.url}/v1/chat/completions`, { method: 'POST', body: largeBody });
    const refusal = sent.then((response) => response.body.text());
    const tokenising = await probeDuring(server, refusal);
    return { idle, prefill, tokenising, tokenisedTokens: Number(/at least (\d+) tokens/.exec(await refusal)?.[1]) };
  });
}

const describeLatency = ({ seconds, probes, medianMs, worstMs }: Latency): string =>
  `median ${medianMs.toFixed(1)} ms, worst ${worstMs.toFixed(1)} ms (${probes} probes in ${seconds.toFixed(1)} s)`;

export const describeHealth = ({ idle, prefill, tokenising, tokenisedTokens }: HealthResult): string =>
  [
    `/healthz when idle: ${describeLatency(idle)}.`,
    `/healthz during a ${PREFILL_TOKENS}-token prefill: ${describeLatency(prefill)}.`,
    `/healthz while a 20 MB prompt is parsed, tokenised to ${tokenisedTokens} tokens and refused: ${describeLatency(tokenising)}.`,
  ].join('\n');
