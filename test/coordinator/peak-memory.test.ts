import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { writeSyntheticCheckpoint } from '../../bench/synth/checkpoint.js';
import { inProduct, randomIds } from '../helpers/engine.js';
import { scratchFolder } from '../helpers/product.js';

/** In a process of its own, so that the peak is this engine's. */
const generate = (ramGb) =>
  inProduct(
    async ({ input, withEngine, collect }) => {
      const before = process.memoryUsage.rss();
      const result = await withEngine(input.options, async (engine) => ({
        tokens: await collect(
          engine.generate({ promptIds: input.promptIds, maxNew: 4, logprobs: 3, ignoreStop: true }),
        ),
        plan: engine.info.memoryPlan[0],
        peak: 1024 * process.resourceUsage().maxRSS,
        during: process.memoryUsage.rss(),
      }));
      return { ...result, before, after: process.memoryUsage.rss() };
    },
    { options: { modelRoot, ramGb, device: 'cpu' }, promptIds: randomIds(20) },
  );

let modelRoot, bytes, roomy;
beforeAll(async () => {
  modelRoot = join(scratchFolder(), 'model');
  const overrides = {
    hidden_size: 3072,
    routed_expert_hidden_size: 1024,
    moe_intermediate_size: 1024,
    intermediate_size: 4096,
  };
  ({ bytes } = await writeSyntheticCheckpoint({
    out: modelRoot,
    layers: 9,
    experts: 32,
    vocab: 512,
    narrow: true,
    overrides,
  }));
  roomy = await generate(4);
}, 240_000);

test('peak memory stays within --ram-gb for a model that is larger, with the same logits', async () => {
  const [streamed, cached] = [await generate(0.65), await generate(0.95)];
  expect(bytes).toBeGreaterThan(0.75e9);
  expect(streamed.plan).toMatch(/streamed from disk/);
  expect(streamed.peak).toBeLessThan(0.65e9);
  expect(cached.plan).not.toMatch(/streamed from disk/);
  expect(cached.peak).toBeLessThan(0.95e9);
  expect(roomy.peak).toBeGreaterThan(cached.peak);
  expect([streamed.tokens, cached.tokens]).toEqual([roomy.tokens, roomy.tokens]);
});

test('a closed engine gives its memory back at once, so that the next one can plan with it', () => {
  const { before, during, after } = roomy;
  expect(during - before).toBeGreaterThan(0.7e9);
  expect(after - before).toBeLessThan(0.15e9);
});
