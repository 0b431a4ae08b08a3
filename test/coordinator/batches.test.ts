// Many requests at once on an engine that is planned for throughput.
import { expect, test } from '@jest/globals';
import { inSharedProduct, randomIds } from '../helpers/engine.js';
import { K3_ODD } from '../helpers/product.js';

const [SYSTEM, FIRST_EXAMPLES, SECOND_EXAMPLES] = [1, 2, 3].map((seed) => randomIds(20, 1000 * seed));
/** Two groups that share a system prompt, and one request that shares nothing. Each has 2 tokens of its own. */
const REQUESTS = [
  ...[0, 1, 2, 3, 4, 5].map((index) => [...SYSTEM, ...(index % 2 ? FIRST_EXAMPLES : SECOND_EXAMPLES), index, 9]),
  [7, 9],
].map((promptIds, index) => ({ promptIds, maxNew: 2 + index, logprobs: 2, ignoreStop: true }));

const answerAll = (options, canSave = true) =>
  inSharedProduct(
    async ({ input, load, withEngine, collect }) => {
      const { prototype } = (await load('coordinator/saved-state/store.js')).StateStore;
      const { reserve } = prototype;
      if (!input.canSave) prototype.reserve = () => undefined;
      return withEngine(input.options, async (engine) => {
        const answers = await Promise.all(input.requests.map((request) => collect(engine.generate(request))));
        await engine.close();
        const { counters, savedStates } = engine.status();
        return { answers, ...counters, states: savedStates.count };
      }).finally(() => (prototype.reserve = reserve));
    },
    { options: { modelRoot: K3_ODD, threads: 1, parallel: 7, ...options }, requests: REQUESTS, canSave },
  );

test('each shared prefix is prefilled and saved once, and no bit changes', async () => {
  const plain = await answerAll({});
  const shared = await answerAll({ throughput: true, reuseState: true, draft: 'ngram' });
  expect(shared.answers).toEqual(plain.answers);
  expect([plain.prefilledTokens, shared.prefilledTokens]).toEqual([6 * 40 + 7 * 2, 20 + 3 * 20 + 7 * 2]);
  expect(shared.states).toBe(3);

  const withoutRoom = await answerAll({ throughput: true, reuseState: true }, false);
  expect(withoutRoom.answers).toEqual(plain.answers);
  expect(withoutRoom.passes).toBeLessThanOrEqual(plain.passes + 1);
});
