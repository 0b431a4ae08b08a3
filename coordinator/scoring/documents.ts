// Scores any number of documents, many to a pass: the path that `score` and the library share.
import { EventEmitter, on } from 'node:events';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { sum } from '../../support/units.js';
import type { Engine, TokenLogprobs } from '../types.js';

/** Documents go to the engine in batches of some tokens. That bounds memory, and only a batch's last pass is not full. */
const BATCH_TOKENS = { least: 1 << 12, most: 1 << 19 };

/** A wide pass takes memory so that more rows share a sweep. With few experts to sweep, a row for each MB is plenty. */
export function batchTokensFor({ layers, expertsPerLayer, expertBytes }: ExpertGeometry): number {
  return Math.max(BATCH_TOKENS.least, Math.min(BATCH_TOKENS.most, (layers * expertsPerLayer * expertBytes) / 1e6));
}

export interface ScoreOptions {
  /** How many of the likeliest tokens to report at each position. */
  readonly logprobs?: number;
  readonly signal?: AbortSignal;
}

/** The lists have an entry for each id. The first is null, since nothing comes before the first token. */
export interface Score {
  readonly ids: readonly number[];
  readonly tokenLogprobs: readonly (number | null)[];
  /** These two are set if `logprobs` was given. */
  readonly topIds?: readonly (readonly number[] | null)[];
  readonly topLogprobs?: readonly (readonly number[] | null)[];
  /** Null for a document of one token. */
  readonly perplexity: number | null;
}

export const perplexityOf = (logprob: number, tokens: number): number | null =>
  tokens > 0 ? Math.exp(-logprob / tokens) : null;

function scoreOf(ids: readonly number[], scores: readonly TokenLogprobs[], { logprobs }: ScoreOptions): Score {
  const ofTokens = scores.map(({ logprob }) => logprob);
  return {
    ids,
    tokenLogprobs: [null, ...ofTokens],
    ...(logprobs !== undefined && {
      topIds: [null, ...scores.map(({ topIds }) => topIds)],
      topLogprobs: [null, ...scores.map(({ topLogprobs }) => topLogprobs)],
    }),
    perplexity: perplexityOf(sum(ofTokens), ofTokens.length),
  };
}

type Documents = Iterable<readonly number[]> | AsyncIterable<readonly number[]>;

/** Documents laid end to end. An array for each would take several times the memory of a short document's ids. */
interface Batch {
  readonly ids: number[];
  readonly ends: number[];
}

async function* batchesOf(documents: Documents, tokens: number): AsyncGenerator<Batch> {
  let batch: Batch = { ids: [], ends: [] };
  for await (const ids of documents) {
    for (const id of ids) batch.ids.push(id);
    batch.ends.push(batch.ids.length);
    if (batch.ids.length < tokens) continue;
    yield batch;
    batch = { ids: [], ends: [] };
  }
  if (batch.ends.length > 0) yield batch;
}

async function* scoreBatch(engine: Engine, { ids, ends }: Batch, options: ScoreOptions): AsyncGenerator<Score> {
  const { logprobs: top = 0, signal } = options;
  const results = new EventEmitter();
  const left = new AbortController();
  const generation = engine.generate({
    promptIds: ids,
    maxNew: 0,
    scoring: {
      top,
      documentEnds: ends,
      onScores: (scores) => results.emit('scores', scores),
    },
    signal: signal ? AbortSignal.any([signal, left.signal]) : left.signal,
  });
  const arrivals = on(results, 'scores') as AsyncIterableIterator<[TokenLogprobs[]]>;
  // The generation yields no token. Asking for one starts it, and a failure reaches `arrivals` after the scores before it.
  const tokens = generation[Symbol.asyncIterator]();
  tokens.next().catch((error: unknown) => left.signal.aborted || results.emit('error', error));
  try {
    let index = 0;
    for await (const [scores] of arrivals) {
      yield scoreOf(ids.slice(ends[index - 1], ends[index]), scores, options);
      if (++index === ends.length) return;
    }
  } finally {
    left.abort();
  }
}

/** Yields each document's score in order, as soon as the pass that ends it has run. */
export async function* scoreDocuments(
  engine: Engine,
  documents: Documents,
  options: ScoreOptions = {},
  batchTokens = BATCH_TOKENS.most,
): AsyncGenerator<Score> {
  for await (const batch of batchesOf(documents, batchTokens)) yield* scoreBatch(engine, batch, options);
}
