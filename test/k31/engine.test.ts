// Kimi K3.1 against the float64 reference, and against itself to the bit.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { writeSyntheticCheckpoint } from '../../bench/synth/checkpoint.js';
import { loadAddon } from '../../support/addons.js';
import { packageRoot } from '../../support/package-root.js';
import { hasCuda, inProduct, inSharedProduct, randomIds, sharedDeltafin } from '../helpers/engine.js';
import { readVectors, scratchFolder, testIf } from '../helpers/product.js';
import { startServer } from '../helpers/server.js';
import { onStandIn } from '../helpers/stand-in.js';
import { answerAll, expectAnswer, k31Odd, requestOf, VECTORS } from './models.js';

const modelRoot = k31Odd();
const answers = (options, requests, env = {}) =>
  inSharedProduct(answerAll, { options: { modelRoot, device: 'cpu', ...options }, requests }, { env });

async function expectVectors(options, env) {
  const all = await answers(options, VECTORS.map(requestOf), env);
  for (const [index, vector] of VECTORS.entries()) expectAnswer(all[index], vector);
}

describe('the vectors of k31-odd', () => {
  test.each(loadAddon('cpu').instructionSets())('pass on the CPU with %s', (set) =>
    expectVectors({}, { DELTAFIN_CPU_ISA: set }),
  );
  testIf(hasCuda(), 'no CUDA device')('pass on CUDA', () => expectVectors({ device: 'cuda' }));

  test('pass on a device with memory of its own', async () => {
    const vector = VECTORS.find(({ prompt_ids: ids }) => ids.length > 8);
    const input = { options: { modelRoot, device: 'cpu' }, requests: [requestOf(vector)] };
    expectAnswer((await inProduct(answerAll, input, onStandIn()))[0], vector);
  });
});

describe.each(hasCuda() ? ['cpu', 'cuda'] : ['cpu'])('on %s, no bit changes', (device) => {
  // The indexer keeps 8 positions, so these begin before, at and after the first row that selects.
  const repeating = [...randomIds(9, 4), ...randomIds(9, 4), ...randomIds(5, 4)];
  const requests = [randomIds(3, 1), randomIds(8, 2), repeating, randomIds(70, 3)].map((promptIds) => ({
    promptIds,
    maxNew: 12,
    logprobs: 8,
    ignoreStop: true,
  }));
  let alone;
  const expectSameBits = async (options) => {
    alone ??= await answers({ device, packSpine: 'off' }, requests);
    expect(await answers({ device, ...options }, requests)).toEqual(alone);
  };

  test('in a batch, with a packed spine', () => expectSameBits({ parallel: 4, packSpine: 'on' }));

  test('with drafts, right or wrong', async () => {
    const { tokens, drafted } = await inSharedProduct(
      ({ input, withEngine, collect }) =>
        withEngine(input.options, async (engine) => {
          const generations = input.requests.map((request) => engine.generate(request));
          return {
            tokens: await Promise.all(generations.map(collect)),
            drafted: generations.map(({ stats }) => stats.draftsProposed),
          };
        }),
      { options: { modelRoot, device, draft: 'ngram', draftWidth: 4 }, requests: requests.map(forcedToRepeat) },
    );
    expect(tokens).toEqual(await answers({ device }, requests.map(forcedToRepeat)));
    expect(Math.max(...drafted)).toBeGreaterThan(0);
  });

  test('between prefill, decode and a state that was saved to disk', async () => {
    const [decoded] = await answers({ device }, [requests[0]]);
    const continued = (count) => ({
      ...requests[0],
      promptIds: [...requests[0].promptIds, ...decoded.slice(0, count).map(({ id }) => id)],
      maxNew: 12 - count,
    });
    expect(await answers({ device }, [continued(9)])).toEqual([decoded.slice(9)]);
    const options = { modelRoot, device, reuseState: true, stateDir: scratchFolder() };
    await answers(options, [{ ...continued(7), maxNew: 1 }]);
    const restored = await inSharedProduct(
      ({ input, withEngine, collect }) =>
        withEngine(input.options, async (engine) => {
          const generation = engine.generate(input.request);
          return { tokens: await collect(generation), cached: generation.stats.cachedTokens };
        }),
      { options, request: continued(9) },
    );
    expect(restored.tokens).toEqual(decoded.slice(9));
    expect(restored.cached).toBeGreaterThan(8);
  });
});

/** Few tokens are allowed, so the text repeats and lookup finds drafts. The log-probabilities are still the model's. */
function forcedToRepeat(request) {
  return { ...request, maxNew: 24, logitBias: { 5: 100, 6: 100 } };
}

test('an int8 spine leaves the indexers as they are, and runs', async () => {
  const root = k31Odd();
  expect(await sharedDeltafin(['convert-spine-int8', '--model-root', root])).toMatchObject({ code: 0 });
  const converted = readdirSync(join(root, 'k3-resident-int8/tensors'));
  expect(converted.some((name) => name.includes('q_b_proj'))).toBe(true);
  expect(converted.filter((name) => name.includes('indexer'))).toEqual([]);
  const [tokens] = await answers({ modelRoot: root, spine: 'int8' }, [
    { promptIds: randomIds(20), maxNew: 1, logprobs: 1 },
  ]);
  expect(tokens[0].logprobs.logprob).toBeLessThan(0);
});

test('K3’s DSpark is refused, and Qwen3 is not', async () => {
  const warningsWith = (options) =>
    inSharedProduct(
      async ({ input, withEngine }) => {
        const warnings = [];
        await withEngine({ ...input, onWarning: (message) => warnings.push(message) }, () => undefined);
        return warnings;
      },
      { modelRoot, device: 'cpu', ...options },
    );
  const folderOf = (name) => join(packageRoot, 'test/models', name);
  expect(await warningsWith({ draft: 'auto', draftModel: folderOf('dspark-mini') })).toEqual([
    expect.stringContaining('cannot draft for Kimi K3.1'),
  ]);
  expect(await warningsWith({ draft: 'dspark' })).toEqual([expect.stringContaining('made for Kimi K3, not K3.1')]);
  expect(await warningsWith({ draft: 'qwen', draftModel: folderOf('qwen3-mini') })).toEqual([]);
});

test('the server names it, and does not answer as K3', async () => {
  const { openai: client } = await startServer(['--model-root', modelRoot, '--device', 'cpu']);
  const ask = (model) => client.completions.create({ model, prompt: 'a', max_tokens: 1 });
  expect((await client.models.list()).data[0].id).toBe('deltafin-kimi-k3.1-pro');
  expect((await ask('moonshotai/Kimi-K3.1-Pro')).choices).toHaveLength(1);
  await expect(ask('deltafin-kimi-k3')).rejects.toMatchObject({ status: 404 });
});

// A CPU takes about a minute over this.
testIf(hasCuda() || process.env.DELTAFIN_SLOW_TESTS, 'no CUDA device, and DELTAFIN_SLOW_TESTS is unset')(
  'a sparse layer of the real widths agrees with the reference at 2,600 positions',
  async () => {
    const [vector] = readVectors('k31-wide');
    const out = scratchFolder();
    await writeSyntheticCheckpoint({ out, ...vector.synthetic });
    const request = requestOf({ ...vector, prompt_ids: randomIds(vector.prompt_tokens) });
    expectAnswer(
      (await answers({ modelRoot: out, device: hasCuda() ? 'cuda' : 'cpu', context: 2700 }, [request]))[0],
      vector,
    );
  },
  600_000,
);
