// A row's logits are the same to the bit however the engine comes by them.
import { beforeAll, describe, expect, test } from '@jest/globals';
import { copyModel, hasCuda, inProduct, randomIds } from '../helpers/engine.js';
import { deltafin, K3_ODD } from '../helpers/product.js';
import { tightBudgets } from './memory-budgets.js';

const request = (length, seed) => ({ promptIds: randomIds(length, seed), maxNew: 6, logprobs: 8, ignoreStop: true });
const REQUESTS = [request(300, 1), request(1, 2), { ...request(37, 3), temperature: 0.9, topP: 0.8, seed: 5 }];

const CACHE_GB = [0.0001, 0.0004, 1];
const PREFETCH_CACHE_GB = [0, 0.0002];
const THREADS = [1, 3];
const COMMON = { modelRoot: K3_ODD, context: 320, draft: 'off' };

/** Answers the requests once with each of `variants`, in one process. Both it and the result are keyed by name. */
const generateAll = (common, variants) =>
  inProduct(
    async ({ input, withEngine, collect }) => {
      process.memoryUsage.rss = () => 0; // Or what earlier engines left in this process would shift the tight budgets.
      const results = {};
      for (const [name, options] of Object.entries(input.variants)) {
        results[name] = await withEngine({ ...input.common, ...options }, async (engine) => {
          const answers = await Promise.all(input.requests.map((request) => collect(engine.generate(request))));
          return { answers, plan: engine.info.memoryPlan[0], ...engine.status() };
        });
      }
      return results;
    },
    { common: { ...COMMON, ...common }, variants, requests: REQUESTS },
  );

describe.each(hasCuda() ? ['cpu', 'cuda'] : ['cpu'])('on %s', (device) => {
  const plain = { device, cacheGb: 0, prefetch: false };
  let alone, results;
  beforeAll(async () => {
    ({ alone, ...results } = await generateAll(plain, {
      alone: {},
      shared: { parallel: 3 },
      ...Object.fromEntries([
        ...CACHE_GB.map((cacheGb) => [`cache ${cacheGb}`, { cacheGb }]),
        ...PREFETCH_CACHE_GB.map((cacheGb) => [`prefetch ${cacheGb}`, { prefetch: true, cacheGb }]),
        ...THREADS.map((threads) => [`threads ${threads}`, { threads }]),
      ]),
    }));
  }, 300_000);

  function expectSameBits(result) {
    expect(result.answers).toEqual(alone.answers);
    expect(result.slots.busy).toBe(0);
    return result.counters;
  }

  test('requests that share passes get the bits they get alone, for fewer reads', () => {
    const { passes, expertReads } = expectSameBits(results.shared);
    expect([alone.counters.passes, passes]).toEqual([18, 6]);
    expect(expertReads).toBeLessThan(alone.counters.expertReads);
  });

  test.each(CACHE_GB)('a cache of %s GB', (cacheGb) => {
    const { vramHits, ramHits, cacheMisses, expertReads } = expectSameBits(results[`cache ${cacheGb}`]);
    expect(vramHits + ramHits).toBeGreaterThan(0);
    expect(vramHits + ramHits + cacheMisses).toBe(alone.counters.expertReads);
    expect(expertReads).toBe(cacheMisses);
  });

  test.each(PREFETCH_CACHE_GB)('prefetching, with a cache of %s GB', (cacheGb) => {
    expect(expectSameBits(results[`prefetch ${cacheGb}`]).prefetchHits).toBeGreaterThan(0);
  });

  test('one thread or three', () => {
    for (const threads of THREADS) expectSameBits(results[`threads ${threads}`]);
  });

  test('every split of the spine among tiers, packed or not, and a prompt cut into several passes', async () => {
    const splits = device === 'cuda' ? ['disk+ram+vram', 'ram+vram'] : ['disk', 'disk+ram'];
    const kinds = [...splits.map((split) => `${split}, narrow`), `${device === 'cuda' ? 'vram' : 'ram'}, evicts`];
    const variants = {};
    for (const [form, budgets] of Object.entries(await tightBudgets({ ...COMMON, ...plain }))) {
      expect(Object.keys(budgets)).toEqual(expect.arrayContaining(kinds));
      // Streaming is slow with blocks this small, so on the CPU each form takes two of the three.
      const chosen = device === 'cuda' ? kinds : kinds.toSpliced(form === 'raw' ? 2 : 0, 1);
      for (const kind of chosen) variants[`${form} ${kind}`] = budgets[kind];
    }
    for (const [name, result] of Object.entries(await generateAll(plain, variants))) {
      const { passes } = expectSameBits(result);
      expect(result.plan.includes('packed')).toBe(name.startsWith('packed'));
      expect(result.plan.includes('streamed from disk')).toBe(name.includes('disk'));
      if (name.endsWith('narrow')) expect(passes).toBeGreaterThan(18);
    }
  });

  test('an int8 spine is close, and the same when streamed', async () => {
    const modelRoot = copyModel(K3_ODD);
    expect((await deltafin(['convert-spine-int8', '--model-root', modelRoot])).code).toBe(0);
    const options = { ...plain, modelRoot, spine: 'int8' };
    const { raw } = await tightBudgets({ ...COMMON, ...options });
    const tight = raw[Object.keys(raw).find((kind) => kind.includes('disk'))];
    expect(tight).toBeDefined();
    const { resident, streamed } = await generateAll(options, { resident: {}, streamed: tight });
    expect([streamed.answers, streamed.plan]).toEqual([
      resident.answers,
      expect.stringContaining('streamed from disk'),
    ]);
    const [approximate, exact] = [resident.answers, alone.answers].map((all) => all[1][0].logprobs);
    expect(approximate.topIds[0]).toBe(exact.topIds[0]);
    expect(approximate.logprob).not.toBe(exact.logprob);
    expect(approximate.logprob).toBeCloseTo(exact.logprob, 0);
  });
});
