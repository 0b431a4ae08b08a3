// The controller against a simulated K3, whose clock moves only by what passes and proposals cost.
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { trapOf } from '../../../bench/drafting/wrong-matches.js';
import { DraftController } from '../../../coordinator/drafting/controller.js';
import { CostCurve } from '../../../coordinator/drafting/cost-curve.js';
import { LOOKUP_DRAFTERS, lookUp } from '../../../coordinator/drafting/ngram.js';

const READ_BOUND = (rows) => rows ** 0.74;
const SPINE_BOUND = (rows) => 1 + 0.03 * (rows - 1);
const COMPUTE_BOUND = (rows) => rows ** 0.98;

function seeded(seed) {
  return () => (seed = (seed * 48271) % 2147483647) / 2147483647;
}

/** K3 writes 0, 1, 2, …. A drafter knows the token at a position with `chance(position)`, and claims `confidence`. */
async function simulate({ drafters, passSeconds = READ_BOUND, tokens = 600, forcedWidth = undefined }) {
  const noise = seeded(7);
  const luck = Array.from({ length: tokens + 64 }, seeded(11));
  const result = { seconds: 0, widths: [], proposals: drafters.map(() => 0), warnings: [] };
  const simulated = drafters.map(({ chance, confidence = chance, seconds = 0 }, index) => ({
    name: `drafter ${index}`,
    isCostly: seconds > 0,
    propose({ ids }, _, { drafts }) {
      result.seconds += seconds;
      result.proposals[index]++;
      const positions = Array.from({ length: drafts }, (_, at) => ids.length + at);
      return { ids: positions.map((at) => (luck[at] < chance(at) ? at : -1)), confidences: positions.map(confidence) };
    },
  }));
  const controller = new DraftController(simulated, {
    maxWidth: forcedWidth ?? 7,
    isForced: forcedWidth !== undefined,
    onWarning: (message) => result.warnings.push(message),
    clock: () => result.seconds,
  });
  const target = { id: 0, ids: [0], rule: { temperature: 0 } };
  while (target.ids.length < tokens) {
    const drafts = await controller.propose(target, tokens - target.ids.length - 1);
    result.widths[target.ids.length] = drafts.length;
    const accepted = [...drafts, -1].indexOf(-1);
    for (let count = 0; count <= accepted; count++) target.ids.push(target.ids.length);
    const seconds = passSeconds(drafts.length + 1) * (0.9 + 0.2 * noise());
    result.seconds += seconds;
    controller.report(target);
    controller.reportCost({ rows: drafts.length + 1, plainRows: 1, seconds });
  }
  return result;
}

describe.each(Object.entries({ READ_BOUND, SPINE_BOUND, COMPUTE_BOUND }))('with %s passes', (_, passSeconds) => {
  test.each([
    ['never right, and sure of itself', { chance: () => 0, confidence: () => 0.99, seconds: 0.1 }],
    ['right half the time', { chance: () => 0.5, seconds: 0.01 }],
    ['mostly right, and modest', { chance: () => 0.9, confidence: () => 0.4, seconds: 0.01 }],
    ['always right', { chance: () => 1, seconds: 0.05 }],
    ['right by turns', { chance: (at) => (at % 12 < 8 ? 0.99 : 0.1), seconds: 0.02 }],
    ['right, and slower than K3', { chance: () => 1, seconds: 12 }],
  ])('a drafter that is %s costs little and gains what a fixed width would', async (name, drafter) => {
    const tokens = name.includes('slower') ? 3000 : 900;
    const secondsWith = async (drafters, forcedWidth) =>
      (await simulate({ drafters, passSeconds, forcedWidth, tokens })).seconds;
    const auto = await secondsWith([drafter]);
    const fixed = await Promise.all([1, 3, 7].map((width) => secondsWith([drafter], width)));
    expect((await secondsWith([])) / auto).toBeGreaterThan(0.97);
    expect(Math.min(...fixed) / auto).toBeGreaterThan(0.9);
  });
});

test('drafting pauses on hard text and resumes on easy text', async () => {
  const drafter = { chance: (at) => (at > 100 && at < 400 ? 0 : 1), confidence: () => 0.9, seconds: 0.005 };
  const { widths } = await simulate({ drafters: [drafter] });
  expect(Math.max(...widths.slice(200, 400).flat())).toBe(0);
  expect(Math.min(...widths.slice(500, 590).flat())).toBeGreaterThanOrEqual(2);
});

test('a model that adds nothing to a free drafter mostly rests', async () => {
  const { proposals } = await simulate({ drafters: [{ chance: () => 0.95 }, { chance: () => 0.5, seconds: 0.3 }] });
  expect(proposals[1]).toBeLessThan(proposals[0] / 3);
});

test('a drafter that fails is dropped with one warning, and the other goes on', async () => {
  const broken = {
    chance() {
      throw new Error('out of memory');
    },
  };
  const { warnings, widths } = await simulate({ drafters: [broken, { chance: () => 1 }], forcedWidth: 3, tokens: 9 });
  expect(warnings).toEqual(['drafter 0 failed (out of memory); going on without it']);
  expect(widths.flat()).toEqual([3, 3]);
});

test('the cost curve finds a row’s cost while the level drifts and passes stall', () => {
  const curve = new CostCurve();
  for (let pass = 0; pass < 200; pass++) {
    const rows = [1, 2, 4, 8][pass % 4];
    curve.record(rows, 0.99 ** pass * SPINE_BOUND(rows) * (pass % 41 === 0 ? 30 : 1));
  }
  expect(curve.costs(7)[7].optimistic).toBeCloseTo(SPINE_BOUND(8), 0.7);
});

describe('lookup', () => {
  test('continues the longest match, and the latest of equals', () => {
    expect(lookUp([1, 2, 3, 4, 9, 2, 5, 1, 2], 2).ids).toEqual([3, 4]);
    expect(lookUp([2, 3, 2, 5, 6, 2], 2).ids).toEqual([5, 6]);
    expect(lookUp([7, 8, 7], 5).ids).toEqual([8, 7, 8, 7, 8]);
    expect([lookUp([1, 2, 3], 4).ids, lookUp([1], 4).ids]).toEqual([[], []]);
  });

  test('predicts any cycle once it has repeated', () => {
    fc.assert(
      fc.property(fc.array(fc.nat(3), { minLength: 1, maxLength: 12 }), (cycle) => {
        expect(lookUp([9, ...cycle, ...cycle, ...cycle], 2 * cycle.length).ids).toEqual([...cycle, ...cycle]);
      }),
      { seed: 1 },
    );
  });
});

describe('in a wide pass', () => {
  /** The drafts verified of a proposal in which each holds with a chance of 0.4, before any pass has been timed. */
  async function widthIn(plainPass, passes = []) {
    const proposal = { ids: Array(7).fill(1), confidences: Array(7).fill(0.4) };
    const drafter = { name: 'modest', isCostly: false, propose: () => proposal };
    const controller = new DraftController([drafter], { maxWidth: 7, isForced: false, clock: () => 0 });
    for (const pass of passes) controller.reportCost(pass);
    return (await controller.propose({ id: 0, ids: [0], rule: { temperature: 0 } }, 7, plainPass)).length;
  }

  test('rows are known to be nearly free, whether other sequences or a prompt make it wide', async () => {
    expect(await widthIn({ rows: 1, sequences: 1 })).toBe(0);
    expect(await widthIn({ rows: 256, sequences: 256 })).toBeGreaterThanOrEqual(3);
    expect(await widthIn({ rows: 4000, sequences: 2 })).toBeGreaterThanOrEqual(5);
  });

  test('a device that is bound by compute is found out, though the number of sequences varies', async () => {
    const passes = Array.from({ length: 40 }, (_, pass) => {
      const plainRows = 240 + (pass % 30);
      const rows = plainRows * (1 + (pass % 4));
      return { rows, plainRows, seconds: rows / 100 };
    });
    expect(await widthIn({ rows: 256, sequences: 256 }, passes)).toBe(0);
  });
});

describe('lookup that always finds a long match that is wrong', () => {
  const { promptIds, answer } = trapOf(200, 2048);
  const COPIED = Array(200).fill(5);

  /** The time of an answer in plain passes, through the real lookup. */
  async function costOf(controller, target, ids, passSeconds = READ_BOUND) {
    let total = 0;
    for (let done = 0; done < ids.length;) {
      const drafts = await controller.propose(target, Math.min(255, ids.length - done - 1));
      const accepted = [...drafts, -1].findIndex((id, at) => id !== ids[done + at]);
      target.ids.push(...ids.slice(done, (done += accepted + 1)));
      const seconds = passSeconds(drafts.length + 1);
      total += seconds;
      controller.report(target, drafts.length, accepted);
      controller.reportCost({ rows: drafts.length + 1, plainRows: 1, seconds });
    }
    controller.forget(target);
    return total;
  }

  test.each([
    ['from a cold start', undefined, undefined],
    ['after a request that copied', READ_BOUND, undefined],
    ['after a copy whose rows were nearly free', SPINE_BOUND, undefined],
    ['in the prediction too', undefined, promptIds],
    ['in both, after a request that copied from both', READ_BOUND, promptIds],
  ])('costs under 5%% of 200 tokens %s', async (_, copySeconds, predictedIds) => {
    const controller = new DraftController(LOOKUP_DRAFTERS, { maxWidth: 31, clock: () => 0 });
    const targetOf = (ids, request) => ({ id: 0, ids: [...ids], rule: { temperature: 0 }, request });
    if (copySeconds)
      expect(await costOf(controller, targetOf([5, 5, 5], { predictedIds: COPIED }), COPIED, copySeconds)).toBeLessThan(
        90,
      );
    const cost = await costOf(controller, targetOf(promptIds, { predictedIds }), answer);
    expect(cost).toBeGreaterThan(200);
    expect(cost).toBeLessThan(210);
  });
});
