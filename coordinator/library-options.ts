// Reads the options of a library call: a wrong type is refused, and an unknown name is reported and ignored.
import { z } from 'zod';
import { UserError } from '../support/errors.js';
import { MAX_ANSWERS } from './answers.js';
import { checkEach, describeValue, ofType, wholeNumberFrom, type Check } from './checks.js';
import { samplingOf } from './sampling.js';

const checkedByEngine: Check = () => undefined;

const shapedLike =
  (shape: z.ZodType, words: string): Check =>
  (name, value) => {
    if (!shape.optional().safeParse(value).success) throw new UserError(`${name} must be ${words}`);
  };

const toolChoice = z.union([
  z.literal(['auto', 'none', 'required']),
  z.object({ function: z.object({ name: z.string() }) }),
]);

const responseFormat = z.union([
  z.object({ type: z.literal(['text', 'json_object']) }),
  z.object({ type: z.literal('json_schema'), json_schema: z.object({ schema: z.union([z.object({}), z.boolean()]) }) }),
]);

export const GENERATE_OPTIONS: Readonly<Record<string, Check>> = {
  ...Object.fromEntries(Object.keys(samplingOf({})).map((name) => [name, checkedByEngine])),
  maxNew: checkedByEngine,
  logprobs: checkedByEngine,
  prompt: ofType('a string or a list of token ids'),
  messages: ofType('a list of objects'),
  tools: ofType('a list of objects'),
  toolChoice: shapedLike(toolChoice, 'auto, none, required or { type: "function", function: { name } }'),
  parallelToolCalls: ofType('true or false'),
  responseFormat: shapedLike(
    responseFormat,
    '{ type: "json_object" } or { type: "json_schema", json_schema: { schema, strict } }',
  ),
  reasoningEffort: ofType('a string'),
  thinkingBudget: wholeNumberFrom(0),
  stop: ofType('a string or a list of strings'),
  prediction: ofType('a string'),
  n: wholeNumberFrom(1, MAX_ANSWERS),
  signal: ofType('an AbortSignal'),
};

export const SCORE_OPTIONS: Readonly<Record<string, Check>> = {
  logprobs: checkedByEngine,
  signal: ofType('an AbortSignal'),
};

const folded = (name: string): string => name.replace(/[-_]/g, '').toLowerCase();

/** What other libraries, or our own flags, call an option. */
const OTHER_NAMES = new Map([
  ['maxtokens', 'maxNew'],
  ['maxnewtokens', 'maxNew'],
  ['maxcompletiontokens', 'maxNew'],
  ['stopsequences', 'stop'],
  ['drive', 'drives'],
  ['model', 'modelRoot'],
]);

function describeUnknown(call: string, name: string, known: readonly string[]): string {
  const meant = known.find((each) => folded(each) === folded(name) || each === OTHER_NAMES.get(folded(name)));
  return `${call} has no option ${describeValue(name)}, so it is ignored${meant ? `; did you mean ${meant}?` : ''}`;
}

/** The options that `checks` knows, with null taken as absent, and a warning for each `unknown` one. */
export function readOptions<Options extends object>(
  call: string,
  given: Options,
  checks: Readonly<Record<string, Check>>,
): { options: Options; unknown: string[] } {
  const value: unknown = given;
  if (typeof value !== 'object' || value === null || Array.isArray(value))
    throw new UserError(`${call} takes an object of options, not ${describeValue(value)}`);
  const known = Object.keys(checks);
  const options = Object.fromEntries(known.map((name) => [name, Reflect.get(given, name) ?? undefined]));
  checkEach(options, checks);
  const unknown = Object.entries(given).filter(([name, value]) => value !== undefined && !known.includes(name));
  return { options: options as Options, unknown: unknown.map(([name]) => describeUnknown(call, name, known)) };
}
