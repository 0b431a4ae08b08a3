// Whatever is drawn under a mask, a finished turn validates once the output parser has read it.
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { GrammarRefusal, planOutput } from '../../../model/grammar/index.js';
import { Matcher } from '../../../model/grammar/matcher.js';
import { MARKER_SYMBOLS, symbolsOf, UNUSED_SYMBOL } from '../../../model/grammar/symbols.js';
import { compile } from '../../../model/grammar/xgrammar.js';
import { Tokenizer } from '../../../model/tokenizer.js';
import { K3_DATA, testWithK3Data } from '../../helpers/product.js';
import { anySchema, FORMATS, PATTERNS } from './random-schemas.js';
import { callDemand, formatDemand, matcherFor, mini, randomSource } from './sampling.js';
import { randomTurn, readTurn, tool, validatorOf } from './sampling.js';

const SCHEMAS = Number(process.env.DELTAFIN_RANDOM_SCHEMAS ?? 20);
const bothWays = (schema, startsIn = 'response') => formatDemand(schema, { tools: [tool('f', schema)], startsIn });

/** Returns how many answers and calls it has validated. */
async function expectValid(schema, demand, turns, seed, tokenizer = mini) {
  const [matcher, validate, random] = [await matcherFor(demand, tokenizer), validatorOf(schema), randomSource(seed)];
  let validated = 0;
  for (let count = 0; count < turns; count++) {
    const ids = randomTurn(matcher, random, { tokenizer });
    if (!ids) continue;
    const { content, calls, finish } = readTurn(ids, demand.startsIn === 'think', tokenizer);
    expect(finish).toBe(calls.length > 0 ? 'tool_calls' : 'stop');
    for (const text of [...(content || calls.length === 0 ? [content] : []), ...calls.map((made) => made.arguments)]) {
      if (!validate(JSON.parse(text))) throw new Error(JSON.stringify({ text, errors: validate.errors, schema }));
      validated++;
    }
  }
  matcher.close();
  return validated;
}

test(
  'random schemas give no answer or call that a validator rejects',
  async () => {
    const counts = { enforced: 0, validated: 0 };
    for (const [seed, schema] of fc.sample(anySchema, { seed: 15, numRuns: SCHEMAS }).entries()) {
      try {
        counts.validated += await expectValid(schema, bothWays(schema, seed % 2 ? 'think' : 'response'), 5, seed);
        counts.enforced++;
      } catch (error) {
        // Random bounds often contradict each other.
        if (!(error instanceof GrammarRefusal && /no value|passes the limit/.test(error.message))) throw error;
      }
    }
    if (process.env.DELTAFIN_RANDOM_SCHEMAS) console.log(counts);
    expect(counts.enforced).toBeGreaterThan(SCHEMAS / 2);
    expect(counts.validated).toBeGreaterThan(2 * SCHEMAS);
  },
  Math.max(120_000, 4000 * SCHEMAS),
);

test('every format and pattern is met, as JSON and as a raw argument', async () => {
  const strings = [...FORMATS.map((format) => ({ format })), ...PATTERNS.map((pattern) => ({ pattern }))];
  const properties = Object.fromEntries(strings.map((keywords, at) => [`p${at}`, { type: 'string', ...keywords }]));
  const schema = { type: 'object', properties, minProperties: 1, maxProperties: 1 };
  expect(await expectValid(schema, bothWays(schema), 100, 1)).toBeGreaterThan(80);
});

const MIXED = {
  type: 'object',
  properties: {
    moons: { enum: ['ab', 'ad', 'cb'] },
    the: { enum: ['the end', 'a\nnew line', null, true] },
    code: { type: 'string', pattern: String.raw`^[a-f\d\n]{3,}é?$` },
    note: { type: 'string', minLength: 2, maxLength: 9 },
    text: { type: 'string' },
    size: { type: 'number', minimum: -2.5, maximum: 120 },
  },
  required: ['moons', 'the', 'code', 'note', 'text', 'size'],
  additionalProperties: { type: 'boolean' },
};

test('a mask allows just the tokens that the grammar accepts, one by one and with no groups', async () => {
  const demand = bothWays(MIXED, 'think');
  const markers = new Map(Object.entries(MARKER_SYMBOLS).map(([name, symbol]) => [mini.specialIds.get(name), symbol]));
  const ids = Int32Array.from({ length: mini.size }, (_, id) => id);
  const sampleOf = (id) =>
    mini.isSpecial(id) ? Uint8Array.of(markers.get(id) ?? UNUSED_SYMBOL) : symbolsOf(mini.tokenBytes(id));
  const startParser = await compile((await planOutput(demand, mini)).grammar.ebnf, Array.from(ids, sampleOf), 60_000);
  const [grouped, random] = [await matcherFor(demand), randomSource(2)];
  for (let count = 0; count < 4; count++) {
    const ungrouped = new Matcher(await startParser(), ids, mini);
    const onStep = (written, allowed) => {
      if (written.length > 0) ungrouped.accept(written.at(-1));
      const accepted = ids.filter((id) => ungrouped.accept(id) && (ungrouped.rollBack(1), true));
      expect(allowed.join()).toBe(accepted.join());
    };
    randomTurn(grouped, random, { onStep });
  }
});

testWithK3Data('turns drawn from the real vocabulary validate', async () => {
  const tokenizer = Tokenizer.open(K3_DATA);
  expect(await expectValid(MIXED, formatDemand(MIXED), 4, 3, tokenizer)).toBeGreaterThan(1);
  expect(await expectValid(MIXED, callDemand(MIXED, { parallelCalls: false }), 2, 4, tokenizer)).toBeGreaterThan(0);
});
