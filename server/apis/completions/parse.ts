// Reads a completions request. An unknown field is refused, and so is one that asks for what cannot be done.
import { z } from 'zod';
import { badField } from '../../api-error.js';
import type { JsonBody } from '../../json-body.js';
import type { ParsedRequest, TextPrompts } from '../api.js';
import { checkFields, only, samplingOf, topLogprobs } from '../fields.js';
import { choiceFields, type ChoicesWire } from '../openai/choices.js';

export interface CompletionsWire extends ChoicesWire {
  readonly hasLogprobs: boolean;
}

const isPrompt = (value: unknown): boolean =>
  typeof value === 'string' || (Array.isArray(value) && value.every(Number.isInteger));

const prompts = z.preprocess(
  (value) => (isPrompt(value) ? [value] : value),
  z.custom<TextPrompts['prompts']>(
    (value) => Array.isArray(value) && value.every(isPrompt),
    'expected a text, a list of token ids, or a list of either',
  ),
);

const completionFields = z.strictObject({
  ...choiceFields,
  prompt: prompts,
  max_tokens: z.int().min(0).optional(),
  logprobs: z.preprocess((value) => (value === false ? undefined : value), topLogprobs),
  best_of: only('not supported; use n', 1),
  echo: z.boolean().optional(),
  suffix: only('not supported', ''),
});

export function parseCompletion(body: JsonBody): ParsedRequest<CompletionsWire, TextPrompts> {
  const fields = checkFields(completionFields, body.fields);
  const { prompt, echo, n = 1 } = fields;
  if (fields.max_tokens === 0 && !echo) throw badField('max_tokens', 'it may be 0 only with "echo": true');
  return {
    model: fields.model,
    input: { prompts: prompt },
    inputParam: 'prompt',
    sampling: samplingOf(fields),
    samples: n,
    maxTokens: fields.max_new_tokens ?? fields.max_tokens,
    logprobs: fields.logprobs,
    echo,
    stop: fields.stop,
    stream: fields.stream === true,
    wire: {
      choices: prompt.length * n,
      includeUsage: fields.stream_options?.include_usage === true,
      hasLogprobs: fields.logprobs !== undefined,
    },
  };
}
