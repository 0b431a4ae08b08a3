// Answers that are paused, cut off or ended by a stop string go on from their saved state, with the same bits.
import { beforeAll, expect, test } from '@jest/globals';
import { inSharedProduct, randomIds } from '../helpers/engine.js';
import { DSPARK_MINI } from '../helpers/model.js';
import { K3_ODD } from '../helpers/product.js';

const SAMPLED = { temperature: 1, seed: 3, topK: 40, frequencyPenalty: 0.5, repetitionPenalty: 1.2 };
const REQUESTS = [{}, SAMPLED, { thinkingBudget: 30 }].map((fields, index) => ({
  promptIds: randomIds(10, index + 1),
  maxNew: 48,
  logprobs: 2,
  ignoreStop: true,
  ...fields,
}));

/** Runs `REQUESTS` together, in a pool of that many positions. */
const inPool = (contextPool, options) =>
  inSharedProduct(
    async ({ input, load, withEngine, collect }) => {
      const { prototype } = (await load('coordinator/scheduler.js')).Scheduler;
      const { add } = prototype;
      prototype.add = function (sequence) {
        this.limits.contextPool = input.contextPool;
        add.call(this, sequence);
      };
      return withEngine(input.options, async (engine) => ({
        answers: await Promise.all(input.requests.map((request) => collect(engine.generate(request)))),
        ...engine.status().counters,
      })).finally(() => (prototype.add = add));
    },
    { contextPool, options: { modelRoot: K3_ODD, threads: 1, parallel: 3, ...options }, requests: REQUESTS },
  );

let roomy;
beforeAll(async () => (roomy = await inPool(1000, {})), 120_000);

test('when the pool is full the latest request is paused, and is computed again or restored', async () => {
  expect(roomy.prefilledTokens).toBe(30);
  const recomputed = await inPool(130, {});
  expect(recomputed.answers).toEqual(roomy.answers);
  expect(recomputed.prefilledTokens).toBeGreaterThan(60);
  const restored = await inPool(130, { reuseState: true, draft: 'ngram', draftWidth: 3 });
  expect(restored.answers).toEqual(roomy.answers);
  expect(restored.prefilledTokens).toBe(31);
});

test('a request that is cut off within a pass and sent again runs one row, and goes on with the same bits', async () => {
  const results = await inSharedProduct(
    ({ input, withEngine, collect }) =>
      withEngine(input.options, async (engine) => {
        const results = [];
        for (const [request, cutAfter] of input.cases) {
          const cut = new AbortController();
          const written = [];
          // The reader has taken the tokens of the pass before by the time that the next one reports a layer.
          const cutOff = ({ layer }) => written.length >= cutAfter && layer === 3 && cut.abort();
          engine.events.on('layer', cutOff);
          const read = async () => {
            for await (const token of engine.generate({ ...request, signal: cut.signal })) written.push(token);
          };
          await read().catch(() => engine.events.off('layer', cutOff));
          const before = engine.status().counters.prefilledTokens;
          const again = engine.generate({ ...request, writtenIds: written.map(({ id }) => id) });
          const tokens = [...written, ...(await collect(again))];
          const prefilled = engine.status().counters.prefilledTokens - before;
          results.push({ tokens, written: written.length, prefilled, cached: again.stats.cachedTokens });
        }
        return results;
      }),
    {
      options: { modelRoot: K3_ODD, threads: 1, parallel: 2, reuseState: true },
      cases: REQUESTS.map((request) => [request, 7]),
    },
  );
  expect(results).toEqual(roomy.answers.map((tokens) => ({ tokens, written: 7, prefilled: 1, cached: 10 })));
});

test('written tokens need no saved state, and an answer that had ended is refused', async () => {
  const [request, answer] = [REQUESTS[1], roomy.answers[1]];
  const result = await inSharedProduct(
    ({ input: { options, request, ids }, withEngine, collect }) =>
      withEngine(options, async (engine) => {
        const refusal = (fields) => {
          try {
            engine.generate({ ...request, ...fields });
          } catch (error) {
            return `${error.name}: ${error.message}`;
          }
        };
        const rest = await collect(engine.generate({ ...request, writtenIds: ids.slice(0, 44) }));
        return { rest, refusals: [{ writtenIds: ids }, { writtenIds: [5, 258], ignoreStop: false }].map(refusal) };
      }),
    { options: { modelRoot: K3_ODD, threads: 1 }, request, ids: answer.map(({ id }) => id) },
  );
  expect(result).toEqual({
    rest: answer.slice(44),
    refusals: [expect.stringMatching(/^UserError: .*no room/), expect.stringMatching(/^UserError: .*has ended/)],
  });
});

test('a prompt that is cut off keeps the passes that it had finished', async () => {
  const result = await inSharedProduct(
    async ({ input: { options, request }, load, withEngine, collect }) => {
      const { prototype } = (await load('coordinator/scheduler.js')).Scheduler;
      const { add } = prototype;
      prototype.add = function (sequence) {
        this.limits.passRowsFor = () => 4;
        add.call(this, sequence);
      };
      return withEngine(options, async (engine) => {
        const cut = new AbortController();
        engine.events.on('layer', () => engine.status().counters.passes === 2 && cut.abort());
        await collect(engine.generate({ ...request, signal: cut.signal })).catch(() => {});
        const again = engine.generate({ ...request, maxNew: 3 });
        return { tokens: (await collect(again)).slice(0, 2), cached: again.stats.cachedTokens };
      }).finally(() => (prototype.add = add));
    },
    { options: { modelRoot: K3_ODD, threads: 1, reuseState: true }, request: REQUESTS[0] },
  );
  expect(result).toEqual({ tokens: roomy.answers[0].slice(0, 2), cached: 4 });
});

test('the turn after a stop string of several tokens resumes at the end of the answer, with drafts or without', async () => {
  const [fresh, ...reusing] = await inSharedProduct(
    async ({ input: arms, load, collect }) => {
      const results = [];
      for (const arm of arms) {
        const model = await (await load('index.js')).openModel({ threads: 1, onWarning: () => {}, ...arm });
        const ask = (messages, stop) =>
          collect(model.generate({ messages, stop, reasoningEffort: 'none', logprobs: 2 }));
        const messages = [{ role: 'user', content: 'What is the capital of Peru?' }];
        // The first of these begins to match, and then does not.
        const first = await ask(messages, [' capital city', ' Peru is Lima']);
        const content = first.map(({ text }) => text).join('');
        messages.push({ role: 'assistant', content }, { role: 'user', content: 'What is the capital of Japan?' });
        const second = await ask(messages);
        await model.close();
        const reused = second.at(-1).usage.cachedTokens - first.at(-1).usage.promptTokens;
        results.push({ content, reused, bits: [...first, ...second].map(({ id, logprobs }) => [id, logprobs]) });
      }
      return results;
    },
    [
      { draft: 'off' },
      { draft: 'off', reuseState: true },
      { draft: 'dspark', draftModel: DSPARK_MINI, draftWidth: 7, reuseState: true },
      { draft: 'dspark', draftModel: DSPARK_MINI, draftWidth: 3, reuseState: true },
    ],
  );
  expect(fresh.content).toBe('The capital of');
  for (const result of reusing) expect(result).toEqual({ ...fresh, reused: 3 });
});
