// The library's options: sampling, enforced output, several answers, and mistakes.
import { expect, test } from '@jest/globals';
import { Tokenizer } from '../../model/tokenizer.js';
import { inSharedProduct } from '../helpers/engine.js';
import { DSPARK_MINI } from '../helpers/model.js';
import { K3_MINI, readVectors } from '../helpers/product.js';

const ask = (content, fields = {}) => ({ messages: [{ role: 'user', content }], ...fields });
const JAPAN = 'What is the capital of Japan?';
const { tools } = readVectors('k3-mini').find(({ name }) => name === 'tool result').request;
const CITY = {
  type: 'object',
  properties: { capital_city_of_the_country: { enum: ['Tokyo', 'Lima'] }, is_on_an_island: { type: 'boolean' } },
  required: ['capital_city_of_the_country', 'is_on_an_island'],
  additionalProperties: false,
};
/** k3-mini has never seen JSON answers, and would write as much white space as a grammar allows. */
const tokenizer = Tokenizer.open(K3_MINI);
const blanks = [...Array(tokenizer.size).keys()].filter((id) => tokenizer.decode([id]).trim() === '');
const logitBias = Object.fromEntries(blanks.map((id) => [id, -100]));
const formatOf = (schema) => ({ type: 'json_schema', json_schema: { name: 'answer', schema, strict: true } });

/** Each request's tokens, or its error's name and message. All are sent at once. */
const generateAll = (requests, options = {}) =>
  inSharedProduct(
    async ({ input, load, collect }) => {
      const warnings = [];
      const onWarning = (line) => /k3-mini|running on the CPU/.test(line) || warnings.push(line);
      const model = await (await load('index.js')).openModel({ threads: 1, draft: 'off', ...input.options, onWarning });
      const answer = (request) => collect(model.generate(request)).catch(({ name, message }) => `${name}: ${message}`);
      const answers = await Promise.all(input.requests.map(answer));
      await model.close();
      return { answers, warnings };
    },
    { requests, options },
  );

const joined = (tokens, field = 'text') => tokens.map((token) => token[field]).join('');
const idsOf = (tokens) => tokens.map(({ id }) => id);

test('stop strings, usage, a bias, penalties, top-k, min-p and a partial last message', async () => {
  const france = { prompt: 'The capital of France is', maxNew: 17 };
  const [FRANCE] = readVectors('k3-mini');
  const hot = { ...france, temperature: 2, seed: 1 };
  const partial = { role: 'assistant', content: 'The capital of Japan', partial: true };
  const { answers } = await generateAll(
    [
      { ...france, stop: '.' },
      { ...france, maxNew: 3, logitBias: { 300: 100 }, logprobs: 1 },
      { ...france, repetitionPenalty: 1e9 },
      hot,
      { ...hot, topK: 1 },
      { ...hot, minP: 1 },
      { messages: [...ask(JAPAN).messages, partial], reasoningEffort: 'none' },
    ],
    { parallel: 7 },
  );
  const [stopped, biased, penalized, free, topK, minP, continued] = answers;
  expect([joined(stopped), stopped.at(-1).finishReason]).toEqual([' Paris', 'stop']);
  expect(stopped.at(-1).usage).toEqual({
    promptTokens: FRANCE.prompt_ids.length,
    cachedTokens: 0,
    completionTokens: stopped.length,
  });
  expect(idsOf(biased)).toEqual([300, 300, 300]);
  expect(biased[0].logprobs.topIds).toEqual([FRANCE.greedy_ids[0]]);
  expect(idsOf(penalized).filter((id) => FRANCE.prompt_ids.includes(id))).toEqual([]);
  expect(new Set(idsOf(penalized)).size).toBe(penalized.length);
  expect(idsOf(free)).not.toEqual(FRANCE.greedy_ids);
  expect([idsOf(topK), idsOf(minP)]).toEqual([FRANCE.greedy_ids, FRANCE.greedy_ids]);
  expect(joined(continued)).toBe(' is Tokyo.');
});

test('n answers come one after another, each as its own seed gives it', async () => {
  const story = { prompt: 'Once upon a time', maxNew: 8, temperature: 1.5 };
  const requests = [{ ...story, seed: 7, n: 3 }, ...[7, 8, 9].map((seed) => ({ ...story, seed }))];
  const [all, ...alone] = (await generateAll(requests, { parallel: 2 })).answers;
  expect(all).toEqual(alone.flatMap((tokens, choice) => tokens.map((token) => ({ ...token, choice }))));
  expect(new Set(alone.map((tokens) => joined(tokens))).size).toBeGreaterThan(1);
});

const CONSTRAINED = [
  ask(JAPAN, { responseFormat: formatOf(CITY), logitBias, thinkingBudget: 3 }),
  ask(JAPAN, { responseFormat: formatOf(CITY), logitBias, reasoningEffort: 'none', temperature: 1.5, seed: 2 }),
  ask(JAPAN, { tools, toolChoice: { type: 'function', function: { name: 'get_weather' } }, reasoningEffort: 'none' }),
  ask('What is the weather in Rome?', { tools, toolChoice: 'none', reasoningEffort: 'none', maxNew: 24 }),
  ask(JAPAN, { thinkingBudget: 0 }),
  ask(JAPAN, { thinkingBudget: 1000 }),
].map((request) => ({ maxNew: 120, ...request, logprobs: 2 }));

test('formats, tool choices and thinking budgets hold, and drafts and batching change no bit', async () => {
  const { answers } = await generateAll(CONSTRAINED);
  const [thought, sampled, called, notCalled, unthinking, unhurried] = answers;
  for (const tokens of [thought, sampled]) {
    expect(JSON.parse(joined(tokens))).toEqual({
      capital_city_of_the_country: expect.stringMatching(/^(Tokyo|Lima)$/),
      is_on_an_island: expect.any(Boolean),
    });
  }
  expect(joined(thought, 'reasoning')).toBe(joined(thought.slice(0, 3), 'reasoning'));
  expect(thought[2].reasoning).not.toBe('');
  expect(called.flatMap(({ toolCalls }) => toolCalls.map(({ name }) => name))).toEqual(['get_weather']);
  expect(notCalled.flatMap(({ toolCalls }) => toolCalls)).toEqual([]);
  expect([joined(unthinking, 'reasoning'), unthinking.at(-1).finishReason]).toEqual(['', 'stop']);
  expect(joined(unthinking)).not.toBe('');
  expect([joined(unhurried, 'reasoning'), joined(unhurried)]).toEqual([
    expect.stringContaining('Japan'),
    'The capital of Japan is Tokyo.',
  ]);

  const bits = (all) => all.map((tokens) => tokens.map(({ id, logprobs }) => [id, logprobs]));
  const drafted = { draft: 'auto', draftModel: DSPARK_MINI, draftWidth: 5, parallel: 6, reuseState: true };
  expect(bits((await generateAll(CONSTRAINED, drafted)).answers)).toEqual(bits(answers));
});

test('forced text costs rows and not passes, and gives the bits of one token a pass', async () => {
  const [stepwise, forced, resumed] = await inSharedProduct(
    async ({ input: { request, logitBias }, load, withEngine, collect }) => {
      const { Tokenizer } = await load('model/tokenizer.js');
      const { enforcedChatPrompt } = await load('coordinator/prompt.js');
      const { prototype } = (await load('coordinator/scheduler.js')).Scheduler;
      const { draftLimit } = prototype;
      return withEngine({ threads: 1 }, async (engine) => {
        const { ids, grammar } = await enforcedChatPrompt(Tokenizer.open(engine.info.modelRoot), request, () => {});
        async function generate(writtenIds) {
          const generation = engine.generate({
            promptIds: ids,
            grammar,
            logitBias,
            thinkingBudget: 2,
            logprobs: 2,
            writtenIds,
          });
          return { tokens: await collect(generation), ...generation.stats };
        }
        prototype.draftLimit = () => 0;
        const stepwise = await generate().finally(() => (prototype.draftLimit = draftLimit));
        return [stepwise, await generate(), await generate(stepwise.tokens.slice(0, 14).map(({ id }) => id))];
      });
    },
    { request: ask(JAPAN, { response_format: formatOf(CITY) }), logitBias },
  );
  expect(stepwise.passes).toBe(stepwise.tokens.length);
  expect(forced.tokens).toEqual(stepwise.tokens);
  expect(forced.draftsAccepted).toBeGreaterThan(10);
  expect(forced.passes).toBeLessThan(stepwise.passes - 10);
  expect(resumed.tokens).toEqual(stepwise.tokens.slice(14));
});

test('an unknown option gets one warning that names it, and null counts as absent', async () => {
  const request = { prompt: 'The capital of France is', maxNew: 1, maxTokens: 5, top_p: 0.5, tools: null };
  const { answers, warnings } = await generateAll([request, request], { colour: 'red', modelRoot: null });
  expect(answers.map((tokens) => joined(tokens))).toEqual([' Paris', ' Paris']);
  expect(warnings).toEqual([
    'openModel has no option "colour", so it is ignored',
    'generate has no option "maxTokens", so it is ignored; did you mean maxNew?',
    'generate has no option "top_p", so it is ignored; did you mean topP?',
  ]);
});

test('a wrong type or value is a UserError that names the option', async () => {
  const unenforceable = { type: 'object', not: { required: ['a'] } };
  const cases = [
    [null, /generate takes an object/],
    [{ prompt: 5 }, /prompt must be a string or a list of token ids, not 5/],
    [{ prompt: ['a'] }, /token id "a"/],
    [{ messages: 'Hi' }, /messages must be a list of objects/],
    [{ prompt: 'a', stop: [1] }, /stop must be/],
    [{ prompt: 'a', maxNew: '3' }, /maxNew must be a whole number .*, not "3"/],
    [{ prompt: 'a', seed: '3', n: 2 }, /seed must be/],
    [{ prompt: 'a', signal: {} }, /signal must be an AbortSignal/],
    [{ prompt: 'a', n: 0 }, /n must be/],
    [{ prompt: 'a', topK: 1.5 }, /topK must be/],
    [{ prompt: 'a', repetitionPenalty: 0 }, /repetitionPenalty must be above 0/],
    [{ prompt: 'a', logitBias: [1] }, /logitBias must be an object/],
    [{ prompt: 'a', logitBias: { 2048: 1 } }, /logit bias names "2048"/],
    [{ prompt: 'a', logitBias: { 5: 101 } }, /logit bias of token 5 must be/],
    [{ prompt: 'a', toolChoice: 'none' }, /need messages/],
    [ask('a', { tools, toolChoice: 'always' }), /toolChoice.*must be auto/],
    [ask('a', { responseFormat: { type: 'xml' } }), /responseFormat/],
    [ask('a', { responseFormat: formatOf(unenforceable) }), /responseFormat.*not/],
  ];
  const looseTool = { type: 'function', function: { name: 'odd', parameters: unenforceable, strict: true } };
  const { answers, warnings } = await generateAll([
    ...cases.map(([request]) => request),
    ask('a', { tools: [looseTool], maxNew: 1 }),
  ]);
  expect(answers.pop()).toHaveLength(1);
  expect(warnings).toEqual([expect.stringMatching(/the tool odd is not enforced$/)]);
  expect(answers).toEqual(
    cases.map(([, cause]) => expect.stringMatching(new RegExp(`^(UserError|GrammarRefusal): .*${cause.source}`))),
  );

  const refusals = await inSharedProduct(
    async ({ input, load }) => {
      const { openModel } = await load('index.js');
      return Promise.all(
        input.map((options) => openModel(options).catch(({ name, message }) => `${name}: ${message}`)),
      );
    },
    [{ drives: '/x' }, { modelRoot: 5 }, { prefetch: 'off' }, { onWarning: true }, '/models/k3'],
  );
  expect(refusals).toEqual([
    'UserError: drives must be a list of strings, not "/x"',
    'UserError: modelRoot must be a string, not 5',
    'UserError: prefetch must be true or false, not "off"',
    'UserError: onWarning must be a function, not true',
    'UserError: openModel takes an object of options, not "/models/k3"',
  ]);
});
