// What each keyword allows and forbids, and which schemas are refused.
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { z } from 'zod';
import { codePointsOf } from '../../../model/grammar/automata.js';
import { planOutput } from '../../../model/grammar/index.js';
import { numberAutomaton } from '../../../model/grammar/numbers.js';
import { patternAutomaton } from '../../../model/grammar/patterns.js';
import { withinTimeLimit } from '../../../model/grammar/time-limit.js';
import { PATTERNS } from './random-schemas.js';
import { accepts, formatDemand, matcherFor, mini, turn } from './sampling.js';

const object = (properties, more = {}) => ({ type: 'object', properties, required: Object.keys(properties), ...more });
const quoted = (length) => `"${'é'.repeat(length)}"`;
const SEVEN = Object.fromEntries(['b', 'a', 'B', '2', '10', '😀', '～'].map((name) => [name, { const: 0 }]));
const zeros = (...names) => `{${names.map((name) => `"${name}":0`).join()}}`;

test.each([
  [
    'any object',
    null,
    ['{}', '{"a":[1,-2.5e3,{"b":null}],"\\u00e9\\n":"😀"}', ' {\n  "a": 1\n}\n'],
    ['[]', '{"a":01}', '{"a":"\n"}', '{a:1}'],
  ],
  [
    'a few keys, in any order',
    object({ b: { type: 'integer' }, a: { type: ['boolean', 'null'] } }),
    ['{"b":1,"a":null}', '{"a": true, "b": -7}'],
    ['{"a":true}', '{"a":true,"b":1.5}', '{"a":true,"a":true,"b":1}', '{"a":true,"b":1,"c":1}'],
  ],
  [
    'many keys, in the prompt’s order',
    object(SEVEN, { required: ['a'] }),
    [zeros('10', '2', 'B', 'a', 'b', '～', '😀'), zeros('a', '😀')],
    [zeros('2', '10', 'a'), zeros('b')],
  ],
  [
    'a key named __proto__',
    JSON.parse('{"properties":{"__proto__":{"const":1}},"required":["__proto__"]}'),
    ['{"__proto__":1}'],
    ['{}', '{"__proto__":2}'],
  ],
  [
    'other keys',
    object({ a: { const: 1 } }, { additionalProperties: { type: 'string' } }),
    ['{"a":1,"ab":"","":"x"}'],
    ['{"a":1,"a":"x"}', '{"a":1,"b":2}'],
  ],
  [
    'recursion',
    { $ref: '#/$defs/a~1b', $defs: { 'a/b': { type: 'array', items: { $ref: '#/$defs/a~1b' }, maxItems: 2 } } },
    ['[[],[[[]],[]]]'],
    ['[[],[],[]]', '[1]'],
  ],
  [
    'long lengths',
    { type: 'string', minLength: 130, maxLength: 400 },
    [130, 257, 258, 386, 400].map(quoted),
    [129, 401].map(quoted),
  ],
  [
    'a draft 7 tuple',
    { items: [{ type: 'null' }], additionalItems: { const: 1 }, minItems: 2 },
    ['[null,1,1]'],
    ['[null]', '[1,1]'],
  ],
  [
    'a draft 4 bound',
    { type: 'number', minimum: 0, exclusiveMinimum: true, maximum: 1 },
    ['0.001', '1', '1.00'],
    ['0', '0.0', '1.01', '-1'],
  ],
  [
    'enums',
    { enum: ['a"', 1.5, { k: [1] }, 'too long'], maxLength: 3 },
    ['"a\\""', '1.5', '{"k": [1]}'],
    ['"too long"', '{"k":[]}'],
  ],
  ['values that share starts and ends', { enum: ['cxb', 'axb', 'ayd', 'axd'] }, ['"axd"'], ['"cxd"', '"cyd"', '"ayb"']],
  ['OpenAPI’s nullable', { type: 'string', nullable: true, format: 'path', 'x-note': 1 }, ['null', '"/a"'], ['1']],
  ['an absent value', { anyOf: [{ not: {} }, { type: 'null' }] }, ['null'], ['1']],
  [
    'a URL of pydantic',
    { type: 'string', format: 'uri', minLength: 1, maxLength: 2083 },
    ['"https://a.example/b?c=d#e"'],
    ['"a b"'],
  ],
])('%s', async (_, schema, allowed, forbidden) => {
  const matcher = await matcherFor(formatDemand(schema));
  expect([...allowed, ...forbidden].filter((text) => accepts(matcher, turn(text)))).toEqual(allowed);
});

test.each(['draft-2020-12', 'draft-7'])('what zod generates for %s is enforced', async (target) => {
  const tree = z.object({
    get children() {
      return z.array(tree);
    },
  });
  const type = z.object({
    at: z.iso.datetime(),
    count: z.int().positive(),
    email: z.email(),
    id: z.uuid(),
    pair: z.tuple([z.string().startsWith('a'), z.number().nullable()]),
    scores: z.record(z.string(), z.number().min(0).max(1)),
    shape: z.discriminatedUnion('is', [z.object({ is: z.literal('dot') }), z.object({ is: z.enum(['box', 'ring']) })]),
    tree,
    url: z.url().optional(),
  });
  const value = {
    at: '2024-02-29T12:00:00Z',
    count: 3,
    email: 'a.b@c.example',
    id: '123e4567-e89b-42d3-a456-426614174000',
    pair: ['ab', null],
    scores: { x: 0.5 },
    shape: { is: 'ring' },
    tree: { children: [{ children: [] }] },
  };
  const matcher = await matcherFor(formatDemand(z.toJSONSchema(type, { target })));
  expect(accepts(matcher, turn(JSON.stringify(value, null, 2)))).toBe(true);
  for (const wrong of [
    { at: '2023-02-29T12:00:00Z' },
    { count: 0 },
    { email: 'a..b@c.example' },
    { scores: { x: 2 } },
  ]) {
    expect(accepts(matcher, turn(JSON.stringify({ ...value, ...wrong })))).toBe(false);
  }
});

test('a pattern’s automaton agrees with RegExp', () => {
  const text = fc.string({ unit: fc.constantFrom(...'abe19-"\\\n é😀', 'the', 'red'), maxLength: 6 });
  const samples = fc.sample(text, { seed: 1, numRuns: 2000 });
  for (const pattern of [...PATTERNS, '(^a|1)(b$|e)', '^$', '^(a$)?', '(?!a)b', '']) {
    const [automaton, expression] = [patternAutomaton(pattern), new RegExp(pattern, 'u')];
    const wrong = samples.filter((sample) => automaton.test(codePointsOf(sample)) !== expression.test(sample));
    expect([pattern, wrong]).toEqual([pattern, []]);
  }
  expect(patternAutomaton(String.raw`^[\w-.]\_$`).test(codePointsOf('-_'))).toBe(true);
});

test('a range’s automaton takes exactly the numbers in it', () => {
  const number = fc.tuple(fc.integer({ min: -1200, max: 1200 }), fc.constantFrom(1, 10, 1000)).map(([a, b]) => a / b);
  const bound = fc.option(number, { nil: undefined });
  fc.assert(
    fc.property(
      bound,
      bound,
      fc.boolean(),
      fc.array(number, { minLength: 50 }),
      (minimum = -Infinity, maximum = Infinity, isInteger, others) => {
        const automaton = numberAutomaton({ minimum, maximum, multiplesOf: [] }, isInteger);
        for (const value of [minimum, maximum, 0, ...others].filter(Number.isFinite)) {
          const isIn = value >= minimum && value <= maximum && (!isInteger || Number.isInteger(value));
          expect([value, automaton.test(codePointsOf(String(value)))]).toEqual([value, isIn]);
        }
      },
    ),
    { seed: 1, numRuns: 40 },
  );
});

describe('a schema that cannot be enforced', () => {
  const deep = Array.from({ length: 200 }).reduce((items) => ({ items }), {});
  const wide = object(Object.fromEntries(Array.from({ length: 9000 }, (_, at) => [`p${at}`, {}])));
  const choice = { anyOf: Array.from({ length: 40 }, (_, minLength) => ({ minLength })) };

  test.each([
    ['uniqueItems', /not supported/, object({ a: { type: 'array', uniqueItems: true } })],
    ['not', /not supported/, { not: { type: 'null' } }],
    ['if', /not supported/, { if: {}, then: {} }],
    ['patternProperties', /not supported/, { patternProperties: {} }],
    ['oneOf', /use anyOf/, { oneOf: [{ type: 'integer' }, { type: 'number' }] }],
    ['multipleOf', /whole number/, { multipleOf: 0.01 }],
    ['format', /regex/, { format: 'regex' }],
    ['pattern', /backreference/, { pattern: String.raw`(a+)\1` }],
    ['pattern', /word boundary/, { pattern: String.raw`\bword` }],
    ['pattern', /not a JavaScript/, { pattern: '(' }],
    ['pattern', /limit of 4000 states/, { pattern: '^[ab]*a[ab]{20}$' }],
    ['maxLength', /beside a pattern/, { pattern: 'a', maxLength: 100_000 }],
    ['$ref', /no path within/, { $ref: 'https://schemas.test/a.json' }],
    ['$ref', /refers to itself/, { anyOf: [{ $ref: '#' }] }],
    ['minimum', /does not allow/, { minimum: '1' }],
    ['type', /does not allow/, { type: 'text' }],
    ['anyOf', /limit of 1024/, { allOf: [choice, { ...choice }] }],
    [undefined, /limit of 64 different/, { anyOf: Array.from({ length: 65 }, (_, maxLength) => ({ maxLength })) }],
    [undefined, /no value/, object({ again: { $ref: '#' } })],
    [undefined, /must be an object/, 7],
    [undefined, /nests deeper/, deep],
    [undefined, /limit of 8000 rules/, wide],
  ])('is refused if strict, and left to the prompt if loose: %s %s', async (keyword, message, schema) => {
    const refusal = { param: 'format', keyword, message: expect.stringMatching(message) };
    await expect(planOutput(formatDemand(schema), mini)).rejects.toMatchObject(refusal);
    const loose = { format: { schema, strict: false, param: 'format' }, startsIn: 'think' };
    expect(await planOutput(loose, mini)).toEqual({ unenforced: [{ param: 'format', keyword }] });
  });

  test('work that outlasts the time limit is stopped', () => {
    const endless = () => /^(a+)+$/.test(`${'a'.repeat(60)}b`);
    expect(() => withinTimeLimit(20, endless)).toThrow(/more than the limit of 0.02 s/);
  });
});
