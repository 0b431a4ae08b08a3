import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { REFERENCE_DRIVES } from '../../bench/drives/reference-drives.js';
import { ALL_BLOCKS, blocksOf, countOf, hasBlock } from '../../placement/planner/block-set.js';
import { expertCount, heldBlocks, layoutFrom } from '../../placement/planner/plan.js';
import { planLayout } from '../../placement/planner/planner.js';
import { rankedReplicaLayout, roundRobinLayout } from '../../placement/simulator/baselines.js';
import { summarize } from '../../placement/simulator/comparison.js';
import { simulateLayers } from '../../placement/simulator/simulator.js';
import { syntheticLayers, traceLayers } from '../../placement/simulator/workload.js';
import { storeOverhead } from '../../placement/store/store.js';
import { readTrace } from '../../placement/planner/usage-trace.js';
import { readUsage } from '../../placement/planner/usage.js';
import { geometryOf, REAL_GEOMETRY } from '../helpers/placement.js';
import { K3_DATA, testWithK3Data } from '../helpers/product.js';

const SMALL = geometryOf(4, 64, 344_064);
const SLOW = { factor: 3, share: 0.05 };

const capacityOf = (geometry, blocks) => blocks * geometry.blockBytes + storeOverhead(geometry);
const sized = (geometry, rate, share) => ({
  rate,
  capacity: capacityOf(geometry, Math.ceil(share * 51 * expertCount(geometry))),
});
const setsOf = ({ patterns, patternOf }, expert) => patterns[patternOf[expert]];
const fewestCopies = ({ patterns }) =>
  Math.min(
    ...patterns.flatMap((sets) =>
      blocksOf(ALL_BLOCKS).map((block) => sets.filter((set) => hasBlock(set, block)).length),
    ),
  );
const movedBlocks = (before, after, drive) =>
  after.patternOf.reduce(
    (sum, _, expert) => sum + countOf(setsOf(after, expert)[drive] & ~setsOf(before, expert)[drive]),
    0,
  );

function ratioOf(geometry, drives, layout, layers, more = {}) {
  const rates = drives.map(({ rate }) => rate);
  return summarize(simulateLayers({ geometry, rates, layout, layers, ...more }), geometry).barrier_ratio;
}

test('any plan covers every block often enough within capacity, and only a real shortage is refused', () => {
  const anyDrive = fc.record({
    rate: fc.integer({ min: 1e6, max: 2e10 }),
    percent: fc.integer({ min: 0, max: 130 }),
    isFixed: fc.nat(5).map((roll) => roll === 0),
    heldBefore: fc.array(fc.oneof(fc.constant(0n), fc.bigInt(0n, ALL_BLOCKS)), { minLength: 1, maxLength: 3 }),
  });
  const property = fc.property(
    fc.array(anyDrive, { minLength: 1, maxLength: 6 }),
    fc.record({
      experts: fc.integer({ min: 1, max: 40 }),
      survive: fc.nat(2),
      isTight: fc.boolean(),
      isFresh: fc.boolean(),
    }),
    fc.option(fc.array(fc.nat(1000), { minLength: 1, maxLength: 9 }), { freq: 2, nil: undefined }),
    (specs, { experts, survive, isTight, isFresh }, counts) => {
      const geometry = geometryOf(2, experts, 344_064, 1);
      const existing = layoutFrom(2 * experts, (expert) =>
        specs.map(({ isFixed, heldBefore }) => {
          const set = heldBefore[expert % heldBefore.length];
          return isFixed ? (set === 0n ? 0n : ALL_BLOCKS) : isFresh ? 0n : set;
        }),
      );
      const needs = [...existing.patternOf].map((pattern) => {
        const fixed = existing.patterns[pattern].filter((set, drive) => specs[drive].isFixed && set !== 0n).length;
        return Math.max(0, survive + 1 - fixed);
      });
      const [need, reach] = [51 * needs.reduce((a, b) => a + b), 51 * needs.filter(Boolean).length];
      const rooms = specs.map(({ percent, isFixed }) => (isFixed ? 0 : Math.floor((percent * 102 * experts) / 100)));
      const usable = () => rooms.reduce((sum, room) => sum + Math.min(room, reach), 0);
      for (let at = 0; isTight && usable() > need; at += 1)
        rooms[at % rooms.length] -= Math.sign(rooms[at % rooms.length]);
      const drives = specs.map((spec, drive) => ({ ...spec, capacity: capacityOf(geometry, rooms[drive]) }));
      const usage = counts && new Float64Array(2 * experts).map((_, at) => counts[at % counts.length]);
      const plan = () => planLayout({ geometry, drives, existing, survive, usage });
      if (usable() < need) return expect(plan).toThrow(/of room is lacking/);
      // With copies of some experts only, a drive's room can be of no use to the experts that need it most.
      const isUneven = new Set(needs.filter(Boolean)).size > 1;
      let layout;
      try {
        layout = plan();
      } catch (error) {
        if (isUneven && /cannot hold enough copies/.test(error.message)) return;
        throw error;
      }
      expect(fewestCopies(layout)).toBeGreaterThan(survive);
      heldBlocks(layout).forEach((blocks, drive) => {
        if (specs[drive].isFixed)
          expect([blocks, movedBlocks(existing, layout, drive)]).toEqual([heldBlocks(existing)[drive], 0]);
        else expect(blocks).toBeLessThanOrEqual(rooms[drive]);
      });
    },
  );
  fc.assert(property, { seed: 5, numRuns: 120 });
});

test('a shortage says how much room is lacking, and a huge drive counts for one copy', () => {
  const plan = (capacities, survive) => () =>
    planLayout({ geometry: REAL_GEOMETRY, drives: capacities.map((capacity) => ({ rate: 1e9, capacity })), survive });
  expect(plan([1e12], 0)).toThrow('446 GB of room is lacking to hold the 1.45 TB of experts');
  expect(plan([9e12, 1e12], 1)).toThrow('446 GB of room is lacking to keep the 1.45 TB of experts on 2 drives each');
  expect(plan([9e12], 1)).toThrow(/^1.45 TB of room is lacking.*; add a drive$/);
});

test('planning the same drives again moves nothing', () => {
  const drives = [sized(SMALL, 9e9, 0.61), sized(SMALL, 5e9, 0.27), sized(SMALL, 2e9, 0.13)];
  const before = planLayout({ geometry: SMALL, drives });
  const after = planLayout({ geometry: SMALL, drives, existing: before });
  expect(drives.map((_, drive) => movedBlocks(before, after, drive))).toEqual([0, 0, 0]);
});

test('an added drive relieves all the others, and only it is written', () => {
  const drives = [sized(SMALL, 7e9, 0.34), sized(SMALL, 7e9, 0.34), sized(SMALL, 7e9, 0.34), sized(SMALL, 7e9, 0.4)];
  const three = planLayout({ geometry: SMALL, drives: drives.slice(0, 3) });
  const existing = { ...three, patterns: three.patterns.map((sets) => [...sets, 0n]) };
  const four = planLayout({ geometry: SMALL, drives, existing });
  expect([0, 1, 2].map((drive) => movedBlocks(existing, four, drive))).toEqual([0, 0, 0]);
  expect(ratioOf(SMALL, drives, four, syntheticLayers(SMALL, 50))).toBeLessThan(1.05);
});

test('after a drive is lost, only the blocks that it alone held are copied', () => {
  const drives = [sized(SMALL, 7e9, 0.55), sized(SMALL, 7e9, 0.55), sized(SMALL, 7e9, 0.55)];
  const three = planLayout({ geometry: SMALL, drives });
  const existing = { ...three, patterns: three.patterns.map((sets) => sets.slice(0, 2)) };
  const lost = existing.patternOf.reduce(
    (sum, at) => sum + countOf(ALL_BLOCKS & ~existing.patterns[at][0] & ~existing.patterns[at][1]),
    0,
  );
  const two = planLayout({ geometry: SMALL, drives: drives.slice(0, 2), existing });
  expect(fewestCopies(two)).toBe(1);
  expect(movedBlocks(existing, two, 0) + movedBlocks(existing, two, 1)).toBe(lost);
});

test('with usage, a small fast drive holds the busiest experts', () => {
  const drives = [sized(SMALL, 14e9, 0.15), sized(SMALL, 3e9, 1)];
  const usage = new Float64Array(expertCount(SMALL)).map((_, at) => (at % 8 === 3 ? 100 : 1));
  const [even, skewed] = [undefined, usage].map((given) => planLayout({ geometry: SMALL, drives, usage: given }));
  const layers = syntheticLayers(SMALL, 100, usage);
  expect(countOf(setsOf(skewed, 3)[0])).toBeGreaterThan(40);
  expect(ratioOf(SMALL, drives, skewed, layers)).toBeLessThan(0.8 * ratioOf(SMALL, drives, even, layers));
});

test('the simulator agrees with arithmetic', () => {
  const layers = [{ layer: 1, experts: [0, 1, 2, 4] }];
  const outcome = simulateLayers({ geometry: SMALL, rates: [1e9, 2e9], layout: roundRobinLayout(SMALL, 2), layers });
  expect(outcome.times[0]).toBeCloseTo(0.1 + 3 * 17.547264, 6);
  expect(outcome.floors[0]).toBeCloseTo((4 * 17.547264) / 3, 6);
  expect(outcome.bytesByDrive).toEqual([3 * 17_547_264, 17_547_264]);
});

test.each([0, 1])(
  'the reference rig, surviving %i losses, stays within 1.05 of its floor, and 1.06 with a slow drive',
  (survive) => {
    const layout = planLayout({ geometry: REAL_GEOMETRY, drives: REFERENCE_DRIVES, survive });
    const layers = syntheticLayers(REAL_GEOMETRY, 300);
    expect(ratioOf(REAL_GEOMETRY, REFERENCE_DRIVES, layout, layers)).toBeLessThanOrEqual(1.05);
    expect(ratioOf(REAL_GEOMETRY, REFERENCE_DRIVES, layout, layers, { slowdown: SLOW })).toBeLessThanOrEqual(1.06);
  },
);

testWithK3Data('on the real trace it does so too, where simpler layouts do not', () => {
  const geometry = REAL_GEOMETRY;
  const layers = traceLayers(readTrace(join(K3_DATA, 'router-trace-12rows.jsonl'), geometry));
  const usage = readUsage([join(K3_DATA, 'expert-usage-107k.json.gz')], geometry);
  expect([layers.length, usage.reduce((a, b) => a + b)]).toEqual([12 * 92, 92 * 1_712_272]);
  const ratio = (layout, more) => ratioOf(geometry, REFERENCE_DRIVES, layout, layers, more);
  const planned = planLayout({ geometry, drives: REFERENCE_DRIVES, usage });
  expect(ratio(planned)).toBeLessThanOrEqual(1.05);
  expect(ratio(planned, { slowdown: SLOW })).toBeLessThanOrEqual(1.06);
  const capacities = REFERENCE_DRIVES.map(({ capacity }) => capacity);
  expect(ratio(rankedReplicaLayout(geometry, capacities, usage), { wholeExperts: true })).toBeGreaterThan(1.1);
  expect(ratio(roundRobinLayout(geometry, 4), { wholeExperts: true })).toBeCloseTo(1.82, 2);
});
