// Declares the request fields that several APIs share, and checks a request's fields against a schema.
import { z } from 'zod';
import type { Sampling } from '../../coordinator/types.js';
import { badField } from '../api-error.js';

const MAX_TOP_LOGPROBS = 20;
const MAX_STOPS = 16;
const MAX_STOP_LENGTH = 1000;
const MAX_SAMPLES = 128;

/** A field that cannot be honoured. It passes only with one of the `harmless` values, which ask for nothing. */
export const only = (why: string, ...harmless: unknown[]): z.ZodOptional =>
  z
    .unknown()
    .refine((value) => harmless.some((allowed) => JSON.stringify(allowed) === JSON.stringify(value)), why)
    .optional();

export const ignored = z.unknown().optional();
export const modelId = z.string().max(256).optional();
export const tokenLimit = z.int().min(1).optional();
export const thinkingBudget = z.int().min(0).nullish();
export const topLogprobs = z.int().min(0).max(MAX_TOP_LOGPROBS).optional();
export const samples = z.int().min(1).max(MAX_SAMPLES).optional();

const isStops = (value: unknown): boolean => [value].flat().every((stop) => typeof stop === 'string');

export const stopStrings = z
  .custom<string | string[]>(isStops, 'expected a string or a list of strings')
  .transform((stops) => [stops].flat())
  .refine((stops) => stops.length <= MAX_STOPS, `give at most ${MAX_STOPS} stop strings`)
  .refine(
    (stops) => stops.every(({ length }) => length <= MAX_STOP_LENGTH),
    `a stop string may have at most ${MAX_STOP_LENGTH} characters`,
  )
  .optional();

// OpenAI's seeds have 64 bits, more than a JavaScript number holds exactly.
const seed = z
  .number()
  .refine(Number.isInteger, 'expected a whole number')
  .transform((value) => value % 2 ** 53);

const between = (least: number, most: number): z.ZodOptional<z.ZodNumber> => z.number().min(least).max(most).optional();

/** Every API takes these, under the names that OpenAI, vLLM and llama.cpp gave them. */
export const samplingFields = {
  temperature: between(0, 2),
  top_p: between(0, 1),
  top_k: z.int().min(-1).optional(),
  min_p: between(0, 1),
  seed: seed.optional(),
  frequency_penalty: between(-2, 2),
  presence_penalty: between(-2, 2),
  repetition_penalty: z.number().positive().optional(),
  repeat_penalty: z.number().positive().optional(),
  logit_bias: z.record(z.string().regex(/^(0|[1-9]\d{0,9})$/), z.number().min(-100).max(100)).optional(),
  typical_p: only('not supported; give 1', 1),
  top_a: only('not supported; give 0', 0),
};

/** A value that asks for nothing is left out, so that it makes no difference to the memo. */
export function samplingOf(fields: z.infer<z.ZodObject<typeof samplingFields>>): Sampling {
  const { top_k: topK = 0, logit_bias: logitBias = {} } = fields;
  const repetitionPenalty = fields.repetition_penalty ?? fields.repeat_penalty;
  return {
    temperature: fields.temperature,
    topP: fields.top_p,
    topK: topK > 0 ? topK : undefined,
    minP: fields.min_p || undefined,
    seed: fields.seed,
    frequencyPenalty: fields.frequency_penalty || undefined,
    presencePenalty: fields.presence_penalty || undefined,
    repetitionPenalty: repetitionPenalty === 1 ? undefined : repetitionPenalty,
    logitBias: Object.keys(logitBias).length > 0 ? logitBias : undefined,
  };
}

/** A null field counts as absent. The first fault is thrown as a 400 that names its field. */
export function checkFields<Fields>(schema: z.ZodType<Fields>, fields: object): Fields {
  const result = schema.safeParse(Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null)));
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  if (issue.code === 'unrecognized_keys') {
    throw badField(issue.keys[0].slice(0, 100), 'unknown field', 'unknown_parameter');
  }
  throw badField(z.core.toDotPath(issue.path).slice(0, 200), issue.message.replace(/^Invalid (input|option): /, ''));
}
