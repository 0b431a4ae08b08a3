// Measures the work that the server does not repeat: earlier turns of a conversation, and reads that requests share.
import pLimit from 'p-limit';
import { formatBytes, sum } from '../../support/units.js';
import { withServer, type Completion } from './process.js';

const COUNTRIES = ['Peru', 'France', 'Japan', 'Norway', 'Egypt', 'Spain', 'Italy', 'Kenya', 'Chile', 'Canada'];
const OPENINGS = [
  'Once upon a time',
  'The capital of France is',
  'The three main financial statements are',
  'The largest moons of Saturn are',
  '1, 2, 3, 4,',
  'The sky above the village was',
  '47 + 38 =',
  'My name is Nora and',
];
const BATCH_TOKENS = 32;

export interface TurnResult {
  readonly promptTokens: number;
  readonly prefilledTokens: number;
  /** The least that could be prefilled: what this turn's prompt adds to the last turn's prompt and answer. */
  readonly newTokens: number;
}

export function benchTenthTurn(): Promise<TurnResult> {
  return withServer([], async (server) => {
    const messages: (object | undefined)[] = [];
    let result = { promptTokens: 0, prefilledTokens: 0, newTokens: 0 };
    let knownTokens = 0;
    for (const country of COUNTRIES) {
      messages.push({ role: 'user', content: `What is the capital of ${country}?` });
      const before = await server.metrics();
      const { choices, usage } = await server.complete('chat/completions', { messages, max_tokens: 200 });
      const prefilledTokens = (await server.metrics())('prefilled_tokens_total') - before('prefilled_tokens_total');
      result = { promptTokens: usage.prompt_tokens, prefilledTokens, newTokens: usage.prompt_tokens - knownTokens };
      knownTokens = usage.prompt_tokens + usage.completion_tokens;
      messages.push(choices[0].message);
    }
    return result;
  });
}

export const describeTenthTurn = ({ promptTokens, prefilledTokens, newTokens }: TurnResult): string =>
  `Turn 10 prefilled ${prefilledTokens} of its ${promptTokens} prompt tokens; ${newTokens} were new.`;

export interface BatchResult {
  readonly requests: number;
  readonly bytesPerTokenAlone: number;
  readonly bytesPerTokenTogether: number;
  readonly isSameText: boolean;
}

/** Each arm has a new server with no cache, prefetch or drafts, so that only sharing can save a read. */
function readsAt(concurrency: number): Promise<{ bytesPerToken: number; texts: string }> {
  const flags = ['--parallel', String(OPENINGS.length), '--cache-gb', '0', '--prefetch', 'off', '--draft', 'off'];
  return withServer(flags, async (server) => {
    const ask = (prompt: string): Promise<Completion> =>
      server.complete('completions', { prompt, max_tokens: BATCH_TOKENS });
    const before = await server.metrics();
    const answers = await pLimit(concurrency).map(OPENINGS, ask);
    const bytes = (await server.metrics())('drive_read_bytes_total') - before('drive_read_bytes_total');
    const tokens = sum(answers.map(({ usage }) => usage.completion_tokens));
    return { bytesPerToken: bytes / tokens, texts: JSON.stringify(answers.map(({ choices }) => choices[0].text)) };
  });
}

export async function benchBatching(): Promise<BatchResult> {
  const alone = await readsAt(1);
  const together = await readsAt(OPENINGS.length);
  return {
    requests: OPENINGS.length,
    bytesPerTokenAlone: alone.bytesPerToken,
    bytesPerTokenTogether: together.bytesPerToken,
    isSameText: alone.texts === together.texts,
  };
}

export const describeBatching = (result: BatchResult): string =>
  `Expert bytes per generated token: ${formatBytes(result.bytesPerTokenAlone)} one at a time, ` +
  `${formatBytes(result.bytesPerTokenTogether)} with ${result.requests} at once; ` +
  `the texts are ${result.isSameText ? 'the same' : 'NOT the same'}.`;
