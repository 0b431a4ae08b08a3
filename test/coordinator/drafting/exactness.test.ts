// Drafts change how long an answer takes, and not one bit of it.
import { beforeAll, expect, test } from '@jest/globals';
import { inSharedProduct } from '../../helpers/engine.js';
import { drafterWith, DSPARK_MINI, QWEN_MINI } from '../../helpers/model.js';
import { K3_MINI, K3_ODD, readVectors } from '../../helpers/product.js';
import { startServer, user } from '../../helpers/server.js';

const VECTORS = readVectors('k3-mini');
const promptOf = (text) =>
  VECTORS.find(({ prompt, request }) => (prompt ?? JSON.stringify(request)).includes(text)).prompt_ids;
const REQUESTS = [
  { promptIds: promptOf('capital of Peru') },
  { promptIds: promptOf('financial statements'), maxNew: 6 },
  { promptIds: promptOf('Once upon a time'), maxNew: 16, temperature: 0.9, topP: 0.95, seed: 5 },
].map((request) => ({ ...request, logprobs: 3 }));

/** For each of `arms`: every request's tokens, and the engine's counters. */
const answer = (arms, requests = REQUESTS, modelRoot = K3_MINI) =>
  inSharedProduct(
    async ({ input, withEngine, collect }) => {
      const results = [];
      for (const arm of input.arms) {
        const warnings = [];
        const options = { modelRoot: input.modelRoot, threads: 1, onWarning: (line) => warnings.push(line), ...arm };
        await withEngine(options, async (engine) => {
          const tokens = await Promise.all(input.requests.map((request) => collect(engine.generate(request))));
          results.push({
            tokens,
            warnings: warnings.filter((line) => line.includes('without')),
            ...engine.status().counters,
          });
        });
      }
      return results;
    },
    { arms, requests, modelRoot },
  );

let plain;
beforeAll(async () => {
  [plain] = await answer([{ draft: 'off' }]);
  expect(plain.tokens.map((tokens) => tokens.at(-1).finish)).toEqual(['stop', 'length', 'length']);
});

test.each([
  ['dspark', DSPARK_MINI, [1, 2, 3, 4, 5, 6, 7]],
  ['qwen', QWEN_MINI, [1, 9]],
  ['ngram', undefined, [2, 63]],
])('%s at fixed widths', async (draft, draftModel, widths) => {
  const { rounds, warnings } = await inSharedProduct(
    async ({ input: { options, requests, widths }, load, withEngine, collect }) => {
      // One engine serves every width: it is opened at the widest, and each round's limit is lowered.
      const { prototype } = (await load('coordinator/drafting/controller.js')).DraftController;
      const { propose } = prototype;
      const [rounds, warnings] = [[], []];
      await withEngine({ ...options, onWarning: (line) => warnings.push(line) }, async (engine) => {
        for (const width of widths) {
          prototype.propose = function (target, limit) {
            return propose.call(this, target, Math.min(limit, width));
          };
          const generations = requests.map((request) => engine.generate(request));
          const tokens = await Promise.all(generations.map(collect));
          const total = (name) => generations.reduce((count, { stats }) => count + stats[name], 0);
          rounds.push({ tokens, proposed: total('draftsProposed'), accepted: total('draftsAccepted') });
        }
      }).finally(() => (prototype.propose = propose));
      return { rounds, warnings: warnings.filter((line) => line.includes('without')) };
    },
    {
      options: { modelRoot: K3_MINI, threads: 1, draft, draftModel, draftWidth: widths.at(-1) },
      requests: REQUESTS,
      widths,
    },
  );
  expect(warnings).toEqual([]);
  for (const { tokens, proposed, accepted } of rounds) {
    expect(tokens).toEqual(plain.tokens);
    expect(accepted).toBeGreaterThan(0);
    expect(accepted).toBeLessThan(proposed);
  }
});

test('auto, and sequences that share their passes', async () => {
  const arms = [DSPARK_MINI, QWEN_MINI].flatMap((draftModel) => [{ draftModel }, { draftModel, draftWidth: 5 }]);
  for (const { tokens, warnings } of await answer(arms.map((arm) => ({ ...arm, draft: 'auto', parallel: 3 })))) {
    expect([tokens, warnings]).toEqual([plain.tokens, []]);
  }
});

test('a drafter that is always wrong', async () => {
  const draftModel = await drafterWith(DSPARK_MINI, ['final_norm.weight', 'markov_head.markov_w2.weight'], 0);
  const [wrong] = await answer([{ draft: 'dspark', draftModel, draftWidth: 7 }]);
  expect([wrong.tokens, wrong.draftsAccepted]).toEqual([plain.tokens, 0]);
  expect(wrong.draftsProposed).toBeGreaterThan(100);
});

test('a drafter that yields NaN is dropped with one warning', async () => {
  const draftModel = await drafterWith(DSPARK_MINI, ['context_norm.weight'], 0x7fc0);
  const [{ tokens, warnings }] = await answer([{ draft: 'dspark', draftModel }]);
  expect([tokens, warnings]).toEqual([
    plain.tokens,
    [expect.stringMatching(/DSpark in .* failed \(its output is not finite\)/)],
  ]);
});

test('a stop token, the length limit and the end of the context inside an accepted run', async () => {
  // The prompt holds the whole answer and more after it, so that lookup drafts straight past the stop token.
  const { prompt_ids, greedy_ids } = VECTORS.find(({ prompt }) => prompt?.includes('financial'));
  const turn = [...promptOf('capital of Peru'), ...plain.tokens[0].map(({ id }) => id)];
  const promptIds = [...turn, ...promptOf('capital of Peru')];
  const requests = [{ promptIds }, { promptIds, maxNew: 5 }].map((request) => ({ ...request, logprobs: 3 }));
  const [off, on] = await answer([{ draft: 'off' }, { draft: 'ngram', draftWidth: 63 }], requests);
  expect(on.tokens).toEqual(off.tokens);
  expect(on.tokens.map((tokens) => tokens.at(-1).finish)).toEqual(['stop', 'length']);
  expect(on.passes).toBe(4);

  const context = prompt_ids.length + 5;
  const [cut] = await answer(
    [{ draft: 'dspark', draftModel: DSPARK_MINI, draftWidth: 7, context }],
    [{ promptIds: prompt_ids }],
  );
  expect(cut.tokens[0].map(({ id }) => id)).toEqual(greedy_ids.slice(0, 5));
});

test('rollback is exact on the model in which any slip shows', async () => {
  const requests = [
    { promptIds: Array.from({ length: 256 }, (_, id) => id), maxNew: 12, logprobs: 3, ignoreStop: true },
  ];
  const [off, on] = await answer([{ draft: 'off' }, { draft: 'ngram', draftWidth: 6 }], requests, K3_ODD);
  expect(on.tokens).toEqual(off.tokens);
  expect(on.draftsProposed).toBeGreaterThan(6);
});

test('a saved state brings DSpark’s cache with it', async () => {
  const [first, second] = await inSharedProduct(
    ({ input: { options, promptIds }, withEngine, collect }) =>
      withEngine(options, async (engine) => {
        const runs = [];
        for (let run = 0; run < 2; run++) {
          const generation = engine.generate({ promptIds, logprobs: 3, maxNew: 24 });
          runs.push({ tokens: await collect(generation), ...generation.stats });
        }
        return runs;
      }),
    {
      options: {
        modelRoot: K3_MINI,
        threads: 1,
        draft: 'dspark',
        draftModel: DSPARK_MINI,
        draftWidth: 7,
        reuseState: true,
      },
      promptIds: promptOf('moons of Saturn'),
    },
  );
  expect(second.cachedTokens).toBeGreaterThan(50);
  expect(first.draftsAccepted).toBeGreaterThan(15);
  expect(second).toMatchObject({
    tokens: first.tokens,
    draftsProposed: first.draftsProposed,
    draftsAccepted: first.draftsAccepted,
  });
});

test('a stop string inside an accepted run ends the answer, and the next turn is not affected', async () => {
  const [off, on] = await Promise.all(
    [['off'], ['dspark', '--draft-model', DSPARK_MINI, '--draft-width', '7']].map(async (flags) => {
      const server = await startServer(['--threads', '1', '--draft', ...flags]);
      const messages = [user('What is the capital of Peru?')];
      const ask = async (fields) => {
        const { choices, usage } = await server.chat({
          messages,
          reasoning_effort: 'none',
          logprobs: true,
          max_tokens: 12,
          ...fields,
        });
        return { ...choices[0], tokens: usage.completion_tokens };
      };
      const first = await ask({ stop: ' Peru' });
      messages.push(first.message, user('What is the capital of Japan?'));
      return [first, await ask({})];
    }),
  );
  expect(off[0]).toMatchObject({ message: { content: 'The capital of' }, finish_reason: 'stop' });
  expect(on).toEqual(off);
});
