// Sequences whose recurrent state is paged through the device get the bits that they get when resident and alone.
import { beforeAll, describe, expect, test } from '@jest/globals';
import { hasCuda, inProduct, randomIds } from '../helpers/engine.js';
import { K3_ODD } from '../helpers/product.js';
import { onStandIn } from '../helpers/stand-in.js';

/** Of many lengths, so that sequences close while others go on. */
const REQUESTS = Array.from({ length: 9 }, (_, at) => ({
  promptIds: randomIds(6 + at, at + 1),
  boundaries: [2 + at],
  maxNew: 3 + ((5 * at) % 9),
  logprobs: 4,
  ignoreStop: true,
}));

describe.each(hasCuda() ? ['the stand-in', 'CUDA'] : ['the stand-in'])('on %s', (kind) => {
  const common = { modelRoot: K3_ODD, device: kind === 'CUDA' ? 'cuda' : 'cpu', context: 64, packSpine: 'off' };
  const paged = { parallel: 6, vramGb: 0.0585 };
  let results;

  beforeAll(async () => {
    const variants = {
      alone: { cacheGb: 0 },
      late: { ...paged, gpu: { order: 'late' } },
      eager: { ...paged, gpu: { order: 'transfers first' } },
      drafted: { ...paged, drafts: true },
      saved: { ...paged, drafts: true, reuseState: true },
      throughput: { ...paged, parallel: undefined, throughput: true, ramGb: 1.22, vramGb: 0.062 },
    };
    results = await inProduct(
      async ({ input, load, collect }) => {
        const { startEngine } = await load('coordinator/engine.js');
        const { openModelSource } = await load('setup/open/model-source.js');
        const results = {};

        /** Drafts what the plain run wrote, but with a wrong token now and then, so that any number of rows is accepted. */
        const drafting = {
          propose({ ids }, limit) {
            const at = input.requests.findIndex(({ promptIds }) => promptIds[0] === ids[0]);
            const written = results.alone.answers[at].map(({ id }) => id);
            const known = written.slice(ids.length - input.requests[at].promptIds.length).slice(0, limit);
            return known.map((id, row) => ((ids.length + row) % 4 === 0 ? id ^ 1 : id));
          },
        };
        const drafters = {
          needs: { bytes: 0, drafterCacheWidths: [], maxWidth: 3 },
          start: async () =>
            new Proxy(drafting, { get: (own, name) => own[name] ?? (name === 'then' ? undefined : () => {}) }),
        };

        for (const [name, { gpu = {}, drafts, ...variant }] of Object.entries(input.variants)) {
          process.env.STAND_IN_GPU = JSON.stringify(gpu);
          const options = { ...input.common, draft: 'off', ...variant, onWarning() {} };
          const source = await openModelSource(options, () => {});
          const engine = await startEngine(drafts ? { ...source, drafters } : source, options);
          const answerAll = (requests) => Promise.all(requests.map((request) => collect(engine.generate(request))));
          const answers = await answerAll(input.requests);
          // Each prompt again, followed by all of its answer, or by its first token.
          const goOn = (count) =>
            input.requests.map((request, at) => {
              const written = answers[at].slice(0, count(answers[at].length)).map(({ id }) => id);
              return { ...request, promptIds: [...request.promptIds, ...written], maxNew: 1 };
            });
          const asksAgain = name === 'alone' || options.reuseState;
          const later = asksAgain ? [await answerAll(goOn((all) => all)), await answerAll(goOn(() => 1))] : [];
          results[name] = { answers, later, ...engine.info, ...engine.status() };
          await engine.close();
        }
        return results;
      },
      { common, variants, requests: REQUESTS },
      kind === 'CUDA' ? {} : onStandIn(),
    );
  }, 300_000);

  function expectPagedWithSameBits({ answers, memoryPlan }) {
    expect(memoryPlan[0]).toMatch(/; [1-3] of \d+ sequences in VRAM, the rest paged/);
    expect(answers).toEqual(results.alone.answers);
  }

  test('however the streams run, and as paged sequences replace resident ones', () => {
    expect(results.alone.memoryPlan[0]).not.toContain('paged');
    for (const result of [results.late, results.eager]) expectPagedWithSameBits(result);
    expect(results.late.counters.passes).toBeLessThan(results.alone.counters.passes / 3);
  });

  test('with drafts of which some are accepted', () => {
    const { draftsProposed, draftsAccepted } = results.drafted.counters;
    expectPagedWithSameBits(results.drafted);
    expect(draftsAccepted).toBeGreaterThan(10);
    expect(draftsProposed).toBeGreaterThan(draftsAccepted);
  });

  test('when states are saved from them and restored into them', () => {
    expectPagedWithSameBits(results.saved);
    expect(results.saved.later).toEqual(results.alone.later);
    expect(results.saved.counters.cachedTokens).toBeGreaterThan(100);
  });

  test('in a plan for throughput, which picks the number of sequences', () => {
    expectPagedWithSameBits(results.throughput);
    expect(results.throughput.parallel).toBeGreaterThan(6);
    expect(results.throughput.parallel).toBeLessThan(64);
  });
});
