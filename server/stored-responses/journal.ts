// Defines the file in which a stored response outlives the process. It is JSON Lines that only grow: a header, a line
// for each step, and a last line if the answer failed or was cancelled. A crash can therefore tear only the last line.
import { z } from 'zod';
import { savedJson, savedToken } from '../answers/saved-tokens.js';
import type { Step } from '../answers/steps.js';
import type { Refusal } from '../api-error.js';
import type { AnswerHead } from '../apis/api.js';
import type { ResponsesWire } from '../apis/responses/parse.js';
import type { Work } from '../preparation/prepared-request.js';

const VERSION = 1;

/** What a later process needs in order to go on with a background answer. */
export interface Resumption {
  /** Names the weights that the answer was begun with. */
  readonly weights: string;
  readonly work: Work;
}

export interface Journal {
  readonly head: AnswerHead<ResponsesWire>;
  readonly resumption?: Resumption;
  readonly steps: Step[];
  failure?: Refusal;
}

const anyObject = <Value>(): z.ZodCustom<Value> =>
  z.custom<Value>((value) => typeof value === 'object' && value !== null);
const count = z.int().min(0);

const imageFields = z.object({
  position: count,
  tokens: count,
  width: count,
  height: count,
  pixels: z.string().transform((text) => new Uint8Array(Buffer.from(text, 'base64'))),
  hash: z.string(),
});

const workFields = z.object({
  prompts: z.tuple([
    z.object({
      ids: z.array(count).transform((ids) => Uint32Array.from(ids)),
      images: z.array(imageFields).optional(),
      boundaries: z.array(count).optional(),
      maxNew: count,
    }),
  ]),
  samples: z.literal(1),
  generation: anyObject<Work['generation']>(),
  reply: anyObject<Work['reply']>(),
});

const alias = z.object({
  shownAs: z.string(),
  name: z.string(),
  namespace: z.string().optional(),
  isCustom: z.boolean(),
});

const headerFields = z.object({
  version: z.literal(VERSION),
  head: z.object({
    id: z.string().regex(/^[\da-f]{48}$/),
    createdAt: count,
    model: z.string(),
    promptTokens: count,
    wire: z.object({
      settings: anyObject<ResponsesWire['settings']>(),
      aliases: z.array(alias),
      sealsReasoning: z.boolean(),
      input: z.array(z.string()),
    }),
  }),
  resumption: z.object({ weights: z.string(), work: workFields }).optional(),
});

const stepFields = z.object({
  choice: z.literal(0),
  token: savedToken,
  content: z.string(),
  reasoning: z.string(),
  toolCalls: z.array(z.object({ index: count, id: z.string(), name: z.string(), arguments: z.string() })),
  finishReason: z.enum(['stop', 'length', 'tool_calls']).optional(),
  usage: z.object({ promptTokens: count, cachedTokens: count, outputTokens: count, reasoningTokens: count }).optional(),
});

const failureFields = z.object({
  failure: z.object({ status: count, message: z.string(), code: z.string().optional() }),
});
const entryFields = z.union([stepFields, failureFields]);

const line = (value: object): string => `${savedJson(value)}\n`;

export const headerLine = ({ head, resumption }: Journal): string => line({ version: VERSION, head, resumption });
export const stepLine = (step: Step): string => line(step);
export const failureLine = (failure: Refusal): string => line({ failure });

/** Reads whole lines. Throws if they are damaged, and gives undefined for a version that a later deltafin wrote. */
export function readJournal(text: string): Journal | undefined {
  const [first, ...rest] = text.trimEnd().split('\n');
  const header: unknown = JSON.parse(first);
  if (z.object({ version: z.int() }).parse(header).version > VERSION) return undefined;
  const { head, resumption } = headerFields.parse(header);
  const journal: Journal = { head, resumption, steps: [] };
  for (const entry of rest.map((each) => entryFields.parse(JSON.parse(each)))) {
    if ('failure' in entry) journal.failure = entry.failure;
    else journal.steps.push(entry);
  }
  return journal;
}
