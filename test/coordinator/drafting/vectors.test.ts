// A drafter's mistake shows only as low acceptance, so its numbers are checked against the references'.
import { describe, expect } from '@jest/globals';
import { hasCuda, inSharedProduct } from '../../helpers/engine.js';
import { DSPARK_MINI, QWEN_MINI } from '../../helpers/model.js';
import { K3_MINI, readVectors, testIf } from '../../helpers/product.js';

const closeTo = (values, digits) => values.map((value) => expect.closeTo(value, digits));

describe.each([
  ['cpu', true],
  ['cuda', hasCuda()],
])('on %s', (device, isAvailable) => {
  const testHere = testIf(isAvailable, `no ${device} device`);

  testHere('DSpark drafts as the reference does, after a prefill and after verified rounds', async () => {
    const vectors = readVectors('dspark-mini');
    const proposals = await inSharedProduct(
      async ({ input: { options, vectors }, load }) => {
        const { withPipeline } = await load('bench/drafting/pipeline.js');
        const { openModelSource } = await load('setup/open/model-source.js');
        return withPipeline(await openModelSource(options, () => {}), options, async ({ pipeline, gpu }) => {
          const settings = { temperature: 0, topP: 1, seed: 0 };
          const { signal } = new AbortController();
          const pass = (ids, drafts, length) =>
            pipeline.runPass([
              {
                order: { sequence: 0, ids, drafts, isSpeculative: drafts > 0, snapshots: [] },
                length,
                signal,
                isDecoding: false,
              },
            ]);
          const results = [];
          for (const { context_ids: context, anchor } of vectors) {
            for (const verified of [0, 3]) {
              const propose = () =>
                gpu.drafters.propose(0, { sequence: 0, cacheIndex: 0, history: [anchor], drafts: 7, leastChance: 0 });
              await pipeline.openSequence(0, context.length, { settings, ids: context, promptLength: context.length });
              await pass(context.slice(0, context.length - verified), 0, context.length);
              if (verified) {
                await propose();
                await pass([...context.slice(-verified), 5, 6], verified + 1, context.length + 2);
                await pipeline.commitRows(0, verified);
              }
              results.push(await propose());
              await pipeline.closeSequence(0);
            }
          }
          return results;
        });
      },
      { options: { modelRoot: K3_MINI, device, draft: 'dspark', draftModel: DSPARK_MINI }, vectors },
    );
    for (const [index, { draft_ids, draft_logits, confidence }] of vectors.entries()) {
      expect(proposals[2 * index]).toEqual({
        ids: draft_ids,
        logits: closeTo(draft_logits, 2),
        confidences: closeTo(confidence, 3),
      });
      expect(proposals[2 * index + 1]).toEqual(proposals[2 * index]);
    }
  });

  testHere('Qwen continues as Transformers does, whatever its cache held before', async () => {
    const vectors = readVectors('qwen3-mini');
    const { answers, long } = await inSharedProduct(
      async ({ input: { device, folder, vectors }, load }) => {
        const modules = [
          'backend/device',
          'weights/loader',
          'models/qwen/model',
          'models/drafters/checkpoint',
          '../drive-workers/sources/range-reader',
        ];
        const { openBackend, WeightLoader, Qwen, openDrafterCheckpoint, RangeReader } = Object.assign(
          {},
          ...(await Promise.all(modules.map((module) => load(`gpu-worker/${module}.js`)))),
        );
        const backend = openBackend({ name: device, options: { threads: 1, ordinal: 0, instructionSet: '' } });
        const reader = new RangeReader();
        const qwen = await Qwen.load(backend, new WeightLoader(backend, reader), await openDrafterCheckpoint(folder));
        reader.close();
        const cache = qwen.newCache();
        const take = (tokens, count) => Array.from({ length: count }, () => tokens.next().value);
        const answers = [...vectors, ...vectors.toReversed()].map(({ prompt_ids, greedy_ids }) =>
          take(qwen.continuation(cache, prompt_ids), greedy_ids.length),
        );
        const prompt = Array.from({ length: 2040 }, (_, at) => (at * 7) % 1000);
        take(qwen.continuation(cache, prompt.slice(0, 700)), 3);
        return { answers, long: [cache, qwen.newCache()].map((used) => [...qwen.continuation(used, prompt)]) };
      },
      { device, folder: QWEN_MINI, vectors },
    );
    for (const [index, { greedy_ids, logprobs }] of [...vectors, ...vectors.toReversed()].entries()) {
      expect(answers[index].map(({ id }) => id)).toEqual(greedy_ids);
      expect(answers[index].map(({ logprob }) => logprob)).toEqual(closeTo(logprobs, 3));
    }
    expect(long[0]).toHaveLength(9);
    expect(long[0]).toEqual(long[1]);
  });
});
