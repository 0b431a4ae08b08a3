// Holds what OpenAI's chat and completion APIs share: their common fields, and an answer's envelope of `choices`.
import type { CompletionUsage } from 'openai/resources/completions';
import { z } from 'zod';
import type { Step, Usage } from '../../answers/steps.js';
import type { AnswerEvents, AnswerHead, ServerEvent } from '../api.js';
import { ignored, modelId, only, samples, samplingFields, stopStrings, tokenLimit } from '../fields.js';
import { openAiError } from './error.js';

export const choiceFields = {
  ...samplingFields,
  model: modelId,
  max_tokens: tokenLimit,
  stop: stopStrings,
  stream: z.boolean().optional(),
  stream_options: z.looseObject({ include_usage: z.boolean().nullish() }).optional(),
  n: samples,
  user: ignored,
  // lm-eval passes these on from a task, beside a `max_tokens` that is only its own default.
  max_new_tokens: tokenLimit,
  num_beams: only('there is no beam search; give 1', 1),
};

export interface ChoicesWire {
  readonly choices: number;
  readonly includeUsage: boolean;
}

/** How an API spells one choice, less its `index` and `finish_reason`. */
export interface ChoiceSpelling {
  readonly idPrefix: string;
  readonly wholeObject: string;
  readonly chunkObject: string;
  /** What each choice's stream starts with, before any token. */
  readonly opening?: object;
  /** A chunk that adds nothing. */
  readonly empty: object;
  chunk(step: Step): object;
  whole(steps: readonly Step[]): object;
}

const spellUsage = (usage: Usage): CompletionUsage => ({
  prompt_tokens: usage.promptTokens,
  completion_tokens: usage.outputTokens,
  total_tokens: usage.promptTokens + usage.outputTokens,
  prompt_tokens_details: { cached_tokens: usage.cachedTokens },
  completion_tokens_details: {
    reasoning_tokens: usage.reasoningTokens,
    accepted_prediction_tokens: usage.prediction?.accepted,
    rejected_prediction_tokens: usage.prediction?.rejected,
  },
});

const addsNothing = ({ content, reasoning, toolCalls, token, finishReason }: Step): boolean =>
  !content && !reasoning && toolCalls.length === 0 && !token.logprobs && !finishReason;

export function choiceEvents(head: AnswerHead<ChoicesWire>, spelling: ChoiceSpelling): AnswerEvents {
  const { includeUsage } = head.wire;
  const choices = Array.from({ length: head.wire.choices }, (): Step[] => []);
  let usage: CompletionUsage | undefined;
  const id = `${spelling.idPrefix}-${head.id.slice(0, 24)}`;
  const envelope = (object: string): object => ({ id, object, created: head.createdAt, model: head.model });
  const chunkHead = { ...envelope(spelling.chunkObject), usage: includeUsage ? null : undefined };
  const chunk = (index: number, choice: object): ServerEvent => ({
    data: { ...chunkHead, choices: [{ index, finish_reason: null, ...choice }] },
  });
  return {
    start: () => choices.flatMap((_, index) => (spelling.opening ? chunk(index, spelling.opening) : [])),
    step(step) {
      choices[step.choice].push(step);
      const choice = { ...spelling.chunk(step), finish_reason: step.finishReason ?? null };
      if (!step.usage) return addsNothing(step) ? [] : [chunk(step.choice, choice)];
      usage = spellUsage(step.usage);
      // A stream that did not ask for usage has it in its last choice, as on Moonshot's API.
      if (!includeUsage) return [chunk(step.choice, { ...choice, usage }), { data: '[DONE]' }];
      return [chunk(step.choice, choice), { data: { ...chunkHead, choices: [], usage } }, { data: '[DONE]' }];
    },
    fail: (refusal) => [{ data: openAiError(refusal) }],
    keepAlive() {
      const unfinished = choices.findIndex((steps) => !steps.at(-1)?.finishReason);
      return chunk(unfinished, spelling.empty);
    },
    whole() {
      const spelled = choices.map((steps, index) => ({
        index,
        ...spelling.whole(steps),
        finish_reason: steps.at(-1)?.finishReason ?? null,
      }));
      return JSON.stringify({ ...envelope(spelling.wholeObject), choices: spelled, usage });
    },
  };
}
