// Scores any number of documents, many to a pass: the path that `score` and the library share.
import { EventEmitter, on } from 'node:events';
import { sum } from '../../support/units.js';
import type { Engine, TokenLogprobs } from '../types.js';

/** Documents go to the engine in batches of this many tokens. That bounds memory, and only a batch's last pass is not full. */
const BATCH_TOKENS = 1 << 19;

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

async function* batchesOf(documents: Documents): AsyncGenerator<(readonly number[])[]> {
  const batch: (readonly number[])[] = [];
  let tokens = 0;
  for await (const ids of documents) {
    batch.push(ids);
    if ((tokens += ids.length) < BATCH_TOKENS) continue;
    yield batch.splice(0);
    tokens = 0;
  }
  if (batch.length > 0) yield batch;
}

async function* scoreBatch(
  engine: Engine,
  batch: readonly (readonly number[])[],
  options: ScoreOptions,
): AsyncGenerator<Score> {
  const { logprobs: top = 0, signal } = options;
  const results = new EventEmitter();
  const left = new AbortController();
  let end = 0;
  const generation = engine.generate({
    promptIds: batch.flat(),
    maxNew: 0,
    scoring: {
      top,
      documentEnds: batch.map(({ length }) => (end += length)),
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
      yield scoreOf(batch[index], scores, options);
      if (++index === batch.length) return;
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
): AsyncGenerator<Score> {
  for await (const batch of batchesOf(documents)) yield* scoreBatch(engine, batch, options);
}
