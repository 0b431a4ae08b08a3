// Generates and reads the answers to one prompt: the path that `run`, `chat` and the library share.
import { setMaxListeners } from 'node:events';
import type { Tokenizer } from '../model/tokenizer.js';
import { predictedIds, type Prompt } from './prompt.js';
import { stopWatch, streamReply, type ReplyItem } from './reply.js';
import { samplingOf } from './sampling.js';
import type { Engine, GenerationStats, Sampling } from './types.js';

export const MAX_ANSWERS = 128;

export interface AnswerSettings extends Sampling {
  /** How many answers to generate (default 1). With a `seed`, answer `i` uses `seed + i`. */
  readonly n?: number;
  readonly maxNew?: number;
  readonly logprobs?: number;
  /** It has no effect on a prompt that does not leave the model thinking. */
  readonly thinkingBudget?: number;
  readonly stop?: readonly string[];
  /** Text that the answer is expected to repeat, such as a file that it edits. */
  readonly prediction?: string;
  readonly signal?: AbortSignal;
}

export interface AnswerItem extends ReplyItem {
  /** Which answer it belongs to, from 0. */
  readonly choice: number;
}

/** Yields the answers one after another, though they are generated together as far as the engine's `parallel` allows. */
export interface Answers extends AsyncIterable<AnswerItem> {
  /** The figures of each answer. */
  readonly stats: readonly Readonly<GenerationStats>[];
}

/** Throws a UserError at once for a request that the engine refuses. The work starts with the iteration. */
export function generateAnswers(
  engine: Engine,
  tokenizer: Tokenizer,
  prompt: Prompt,
  settings: AnswerSettings,
): Answers {
  const { n = 1, seed, maxNew, logprobs, thinkingBudget, stop, prediction, signal } = settings;
  const predicted = prediction ? predictedIds(tokenizer, prompt, prediction, engine.info.context) : undefined;
  const reply = { ...prompt.reply, stop };
  const cancellation = new AbortController();
  setMaxListeners(n, cancellation.signal);
  const generations = Array.from({ length: n }, (_, choice) =>
    engine.generate({
      ...samplingOf(settings),
      seed: seed === undefined || choice === 0 ? seed : seed + choice,
      promptIds: prompt.ids,
      images: prompt.images,
      boundaries: prompt.boundaries,
      grammar: prompt.grammar,
      predictedIds: predicted,
      maxNew,
      logprobs,
      thinkingBudget: reply.thinking ? thinkingBudget : undefined,
      stopWatch: stopWatch(tokenizer, reply),
      signal: cancellation.signal,
    }),
  );

  async function* items(): AsyncGenerator<AnswerItem> {
    signal?.throwIfAborted();
    const cancel = (): void => cancellation.abort(signal?.reason);
    signal?.addEventListener('abort', cancel);
    try {
      // Asking for a reply's first item submits its generation. A later reply's failure is thrown in its turn.
      const replies = generations.map((generation) => streamReply(generation, tokenizer, reply));
      const firsts = replies.map((each) => each.next());
      for (const first of firsts) first.catch(() => undefined);
      for (const [choice, each] of replies.entries()) {
        for (let next = await firsts[choice]; !next.done; next = await each.next()) yield { ...next.value, choice };
      }
    } finally {
      signal?.removeEventListener('abort', cancel);
      cancellation.abort();
    }
  }
  return { stats: generations.map(({ stats }) => stats), [Symbol.asyncIterator]: items };
}
