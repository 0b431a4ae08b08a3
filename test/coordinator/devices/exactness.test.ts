// One, two and three devices give the same bits.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { randomIds } from '../../helpers/engine.js';
import { DSPARK_MINI } from '../../helpers/model.js';
import { K3_MINI, K3_ODD, readVectors, scratchFolder } from '../../helpers/product.js';
import { k31Odd } from '../../k31/models.js';
import { answerOn, KINDS } from './arms.js';

const request = (length, seed) => ({ promptIds: randomIds(length, seed), maxNew: 5, logprobs: 8, ignoreStop: true });
const repeating = { ...request(1, 1), promptIds: [5, 5, 5], maxNew: 12, logitBias: { 5: 100 } };

function expectSameBits(result, one, devices) {
  expect([result.answers, result.scores]).toEqual([one.answers, one.scores]);
  expect(result.slots.busy).toBe(0);
  expect(result.devices.map(({ handOvers }) => handOvers >= result.counters.passes)).toEqual(Array(devices).fill(true));
}

describe.each(KINDS)('on %s', (kind) => {
  describe('prompts, decoding and scores', () => {
    const arms = {
      'two devices': { devices: 2, gpu: { order: 'late' } },
      'three devices with no cache or look-ahead': { devices: 3, cacheGb: 0, prefetch: false },
      'two devices of different sizes, with a small cache': {
        devices: 2,
        cacheGb: 0.0008,
        gpu: { order: 'transfers first', cards: [{ memoryBytes: 1e8 }, { memoryBytes: 3e8 }] },
      },
      'layers streamed from RAM': { devices: 3, fit: 'ram', cacheGb: 0, gpu: { order: 'compute first' } },
      'packed layers streamed from disk': { devices: 2, fit: 'disk', packSpine: 'on' },
      'paged sequences with drafts': { devices: 3, fit: 'paged', parallel: 6, draft: 'ngram', draftWidth: 3 },
      'a paged batch, whose drafts have no journal': {
        devices: 2,
        fit: 'paged',
        throughput: true,
        parallel: 6,
        draft: 'ngram',
        draftWidth: 3,
      },
    };
    let results;
    beforeAll(async () => {
      const sampled = { ...request(37, 3), temperature: 0.9, seed: 5 };
      results = await answerOn(kind, {
        common: { modelRoot: K3_ODD, context: 128, parallel: 2 },
        arms: { one: { parallel: 1 }, ...arms },
        rounds: [[request(70, 1), request(1, 2), sampled, request(4, 4), repeating]],
        documents: [randomIds(9, 5), randomIds(2, 6), randomIds(20, 7)],
      });
    }, 300_000);

    test.each(Object.keys(arms))('%s', (name) => expectSameBits(results[name], results.one, arms[name].devices));

    test('one device hands nothing over, and several divide the layers', () => {
      const { info, devices } = results['layers streamed from RAM'];
      expect(results.one.devices).toEqual([expect.objectContaining({ handOvers: 0, handOverBytes: 0 })]);
      expect(info.devices.flatMap(({ layers }) => layers).sort()).toEqual([0, 1, 2, 3, 4, 5, 6]);
      expect(devices.filter(({ spine }) => spine.uploadedBytes > 0).length).toBeGreaterThan(1);
      expect(Math.min(...devices.map(({ passSeconds }) => passSeconds))).toBeGreaterThan(0);
    });

    test('the caches are hit, the look-ahead guesses across hand-overs, and drafts hold', () => {
      expect(results['two devices'].counters.vramHits).toBeGreaterThan(0);
      expect(results['layers streamed from RAM'].counters.prefetchHits).toBeGreaterThan(0);
      for (const name of Object.keys(arms).filter((name) => name.includes('drafts')))
        expect(results[name].counters.draftsAccepted).toBeGreaterThan(0);
    });
  });

  test('K3.1, with 255 drafts in a pass', async () => {
    const promptIds = [...randomIds(20), ...Array(40).fill(5)];
    const { one, three } = await answerOn(kind, {
      common: { modelRoot: k31Odd(), context: 512, draft: 'ngram', draftWidth: 255 },
      arms: { one: {}, three: { devices: 3, gpu: { order: 'late' } } },
      rounds: [[{ ...repeating, promptIds, maxNew: 260, logprobs: 2 }]],
    });
    expectSameBits(three, one, 3);
    expect([three.counters.passes, three.counters.draftsAccepted >= 255]).toEqual([3, true]);
  });

  test('an image and DSpark, whose saved states are the same files and resume on another number of devices', async () => {
    const { prompt_ids: promptIds } = readVectors('k3-mini').find(({ prompt }) => prompt?.includes('Once upon'));
    const images = [{ width: 56, height: 28, hash: '0'.repeat(64), position: 1, tokens: 2 }];
    const first = { promptIds, images, boundaries: [4], maxNew: 6, logprobs: 3, ignoreStop: true };
    const later = [[{ ...first, promptIds: [...promptIds, 7, 8] }]];
    const folders = [scratchFolder(), scratchFolder()];
    const { one, three, oneResumed, twoResumed } = await answerOn(kind, {
      common: { modelRoot: K3_MINI, context: 256, draft: 'dspark', draftModel: DSPARK_MINI, draftWidth: 3 },
      arms: {
        one: { stateDir: folders[0] },
        three: { devices: 3, stateDir: folders[1] },
        oneResumed: { stateDir: folders[1], rounds: later },
        twoResumed: { devices: 2, stateDir: folders[0], rounds: later },
      },
      rounds: [[first]],
    });
    expectSameBits(three, one, 3);
    expectSameBits(twoResumed, oneResumed, 2);
    expect(Math.min(three.counters.draftsProposed, twoResumed.counters.cachedTokens)).toBeGreaterThan(0);
    // A state holds DSpark's caches too, so equal files show that its features crossed whole.
    const [ofOne, ofThree] = folders.map((folder) =>
      readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), 'base64')]),
    );
    expect(ofOne.length).toBeGreaterThan(1);
    expect(ofThree).toEqual(ofOne);
  });
});
