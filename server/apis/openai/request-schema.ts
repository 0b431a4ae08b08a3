// The fields that the two routes take. What cannot be honoured passes only with a value that asks for nothing.
import { z } from 'zod';
import { badField } from '../../api-error.js';

const MAX_TOP_LOGPROBS = 20;
const MAX_STOPS = 16;
const MAX_STOP_LENGTH = 1000;

const only = (why: string, ...harmless: unknown[]): z.ZodType =>
  z
    .unknown()
    .refine((value) => harmless.some((allowed) => JSON.stringify(allowed) === JSON.stringify(value)), why)
    .optional();

const ignored = z.unknown().optional();
const unsupported = only('not supported');
const noPenalty = (neutral: number): z.ZodType => only(`penalties are not supported; give ${neutral}`, neutral);
const oneChoice = only('one choice a request is supported; give 1', 1);
const notStrict = only('decoding is not constrained, so a schema cannot be guaranteed; give false', false, null);
const tokenLimit = z.int().min(1).optional();
const topLogprobs = z.int().min(0).max(MAX_TOP_LOGPROBS).optional();
const stopString = z.string().max(MAX_STOP_LENGTH);

// OpenAI's seeds have 64 bits, more than a JavaScript number holds exactly.
const seed = z
  .number()
  .refine(Number.isInteger, 'expected a whole number')
  .transform((value) => value % 2 ** 53);

const sharedFields = {
  model: z.string().max(256).optional(),
  max_tokens: tokenLimit,
  temperature: z.number().min(0).max(2).optional(),
  top_p: z.number().min(0).max(1).optional(),
  seed: seed.optional(),
  stop: z.union([stopString, z.array(stopString).max(MAX_STOPS)], 'expected a string or a list of strings').optional(),
  stream: z.boolean().optional(),
  stream_options: z.looseObject({ include_usage: z.boolean().nullish() }).optional(),
  n: oneChoice,
  frequency_penalty: noPenalty(0),
  presence_penalty: noPenalty(0),
  repetition_penalty: noPenalty(1),
  logit_bias: only('not supported', {}),
  top_k: only('not supported; use top_p', 0, -1),
  min_p: only('not supported; use top_p', 0),
  user: ignored,
};

const contentPart = z.looseObject({
  type: z.literal('text', 'only text is supported; images, audio and files are not'),
});

const tool = z.looseObject({
  type: z.literal('function', 'only function tools are supported').optional(),
  function: z.looseObject({ name: z.string().min(1), strict: notStrict }),
});

// The chat renderer checks the rest of a message.
const message = z.looseObject({
  content: z.preprocess((content) => (Array.isArray(content) ? (content as unknown[]) : []), z.array(contentPart)),
  tools: z.array(tool).nullish(),
  audio: only('audio is not supported', null),
  function_call: only('not supported; use tool_calls', null),
});

const toolChoice = z.union(
  [z.enum(['auto', 'none', 'required']), z.looseObject({ function: z.looseObject({ name: z.string() }) })],
  'expected auto, none, required or a named function',
);

export const chatSchema = z.strictObject({
  ...sharedFields,
  messages: z.array(message).min(1, 'give at least one message'),
  max_completion_tokens: tokenLimit,
  logprobs: z.boolean().optional(),
  top_logprobs: topLogprobs,
  reasoning_effort: z.string().optional(),
  thinking: z.looseObject({ type: z.enum(['enabled', 'disabled']).nullish() }).optional(),
  tools: z.array(tool).optional(),
  tool_choice: toolChoice.optional(),
  parallel_tool_calls: z.boolean().optional(),
  response_format: z
    .looseObject({
      type: z.enum(['text', 'json_object', 'json_schema']),
      json_schema: z.looseObject({ strict: notStrict }).nullish(),
    })
    .optional(),
  modalities: only('only text is supported', ['text']),
  store: only('completions are not stored; give false', false),
  verbosity: only('not supported', 'medium'),
  functions: only('not supported; use tools', []),
  function_call: only('not supported; use tool_choice', 'none', 'auto'),
  audio: unsupported,
  web_search_options: unsupported,
  metadata: ignored,
  prediction: ignored,
  prompt_cache_key: ignored,
  prompt_cache_retention: ignored,
  safety_identifier: ignored,
  service_tier: ignored,
});

const isPrompt = (value: unknown): value is string | number[] =>
  typeof value === 'string' || (Array.isArray(value) && value.every(Number.isInteger));

// Some clients wrap every prompt in a batch of one.
const unwrapBatch = (value: unknown): unknown =>
  Array.isArray(value) && value.length === 1 && isPrompt(value[0]) ? value[0] : value;

export const completionSchema = z.strictObject({
  ...sharedFields,
  prompt: z.preprocess(
    unwrapBatch,
    z.custom<string | number[]>(isPrompt, 'expected one text or one list of token ids'),
  ),
  logprobs: z.preprocess((value) => (value === false ? undefined : value), topLogprobs),
  best_of: oneChoice,
  echo: only('not supported; give false', false),
  suffix: only('not supported', ''),
});

export type ChatFields = z.infer<typeof chatSchema>;
export type CompletionFields = z.infer<typeof completionSchema>;

/** A null field counts as absent. The first fault is thrown as a 400 that names its field. */
export function checkFields<Fields>(schema: z.ZodType<Fields>, fields: object): Fields {
  const result = schema.safeParse(Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null)));
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  if (issue.code === 'unrecognized_keys') {
    throw badField(issue.keys[0].slice(0, 100), 'unknown field', 'unknown_parameter');
  }
  throw badField(z.core.toDotPath(issue.path), issue.message.replace(/^Invalid (input|option): /, ''));
}
