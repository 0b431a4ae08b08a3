// Packed stores: their size, their format, how they are planned, and converting a store in place.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, jest, test } from '@jest/globals';
import fc from 'fast-check';
import { normalExpert } from '../../model/packing/synthetic.js';
import { loadPlan } from '../../placement/planner/plan-file.js';
import { everyExpert, modelBytes } from '../../placement/planner/plan.js';
import { planLayout } from '../../placement/planner/planner.js';
import { layoutBytes, plannedBytes } from '../../placement/planner/stored-size.js';
import { PlacementWriter } from '../../placement/store/placement-writer.js';
import { storeOverhead } from '../../placement/store/store.js';
import { disk } from '../../support/durable.js';
import {
  driveOf,
  FIXTURES,
  foldedExpert,
  geometryOf,
  makePlan,
  packableExpert,
  readStoredExpert,
  REAL_GEOMETRY,
  sizeOfStore,
  storeFile,
} from '../helpers/placement.js';

const PACKED = { packExperts: 'on' };

async function fill(plan, expertOf = (...id) => packableExpert(plan.geometry, ...id)) {
  const writer = await PlacementWriter.open(plan, { identity: 'model' });
  try {
    for (const id of everyExpert(plan.geometry)) if (!writer.has(...id)) await writer.write(...id, expertOf(...id));
    await writer.finish('model');
  } finally {
    await writer.close();
  }
}

async function expectSameValues(plan) {
  for (const id of everyExpert(plan.geometry)) {
    const stored = foldedExpert(await readStoredExpert(plan, ...id));
    expect(Buffer.compare(stored, foldedExpert(packableExpert(plan.geometry, ...id)))).toBe(0);
  }
}

test('a version 2 plan and store open, with −0 folded', async () => {
  const plan = loadPlan(join(FIXTURES, '../placement-v2/plan.json'));
  const released = packableExpert(plan.geometry, 1, 0);
  const stored = await readStoredExpert(plan, 1, 0);
  expect([plan.packExperts, stored.equals(released), stored.equals(foldedExpert(released))]).toEqual([
    true,
    false,
    true,
  ]);
  await expectSameValues(plan);
});

test('an expert of real size, split over three drives, takes at most 0.88 of its raw size, as planned', async () => {
  const geometry = geometryOf(1, 1, REAL_GEOMETRY.blockBytes);
  const drives = [0.3, 0.3, 0.3].map((share) => driveOf(geometry, share));
  const { plan, folders } = await makePlan('.', geometry, drives, PACKED);
  await fill(plan, () => normalExpert(3584, 3072, 1));
  const sizes = folders.map(sizeOfStore);
  expect(sizes.reduce((a, b) => a + b) / geometry.expertBytes).toBeLessThanOrEqual(0.88);
  plannedBytes(plan).forEach((planned, drive) => {
    expect([sizes[drive] <= planned, sizes[drive] > 0.99 * planned]).toEqual([true, true]);
  });
});

test('a packed layout stays within each capacity, wherever the scale blocks fall, and planning again moves nothing', () => {
  const geometry = geometryOf(2, 20, REAL_GEOMETRY.blockBytes);
  const drive = fc.record({ rate: fc.integer({ min: 1e9, max: 9e9 }), weight: fc.integer({ min: 1, max: 10 }) });
  const property = fc.property(
    fc.array(drive, { minLength: 1, maxLength: 5 }),
    fc.integer({ min: 90, max: 150 }),
    (specs, percent) => {
      const perWeight = ((percent / 100) * modelBytes(geometry)) / specs.reduce((sum, { weight }) => sum + weight, 0);
      const drives = specs.map(({ rate, weight }) => ({
        rate,
        capacity: weight * perWeight + storeOverhead(geometry),
      }));
      const layout = planLayout({ geometry, drives, packExperts: true });
      layoutBytes(geometry, layout, () => true).forEach((bytes, at) => {
        expect(bytes + storeOverhead(geometry)).toBeLessThanOrEqual(drives[at].capacity + 1);
      });
      const again = planLayout({ geometry, drives, packExperts: true, existing: layout });
      const dropped = [...layout.patternOf].flatMap((pattern, expert) =>
        layout.patterns[pattern].filter((set, at) => (set & ~again.patterns[again.patternOf[expert]][at]) !== 0n),
      );
      expect(dropped).toEqual([]);
    },
  );
  fc.assert(property, { seed: 2, numRuns: 25 });
});

test('auto packs a new store if decoding outruns the drives, and follows a store that exists', async () => {
  const geometry = geometryOf(1, 1, 16_384);
  const choice = async (drives, rate, more = {}) =>
    (await makePlan('.', geometry, drives, { packExperts: 'auto', decodeRate: async () => rate, ...more })).plan;
  const [raw, packed] = [driveOf(geometry, 1), driveOf(geometry, 1)];
  const [rawPlan, packedPlan] = [await choice([raw], 0.9e9), await choice([packed], 1.1e9)];
  expect([rawPlan.packExperts, packedPlan.packExperts]).toEqual([undefined, true]);
  expect((await choice([raw], Infinity, { scale4: true })).packExperts).toBeUndefined();
  await Promise.all([fill(rawPlan), fill(packedPlan)]);
  expect((await choice([raw, driveOf(geometry, 1)], Infinity)).packExperts).toBeUndefined();
  expect((await choice([packed, driveOf(geometry, 1)], 0)).packExperts).toBe(true);
  await expect(choice([raw, packed], 0)).rejects.toThrow('give --pack-experts on or off');
  await expect(choice([packed], 0, { scale4: true })).rejects.toThrow('add --pack-experts off');
});

test('converting takes room for one more layer, and can stop after any layer with every expert readable', async () => {
  const geometry = geometryOf(4, 2, 256);
  const drives = [driveOf(geometry, 1.1)];
  const { plan: raw, folders } = await makePlan('.', geometry, drives, { scale4: true });
  await fill(raw);
  const { plan, file } = await makePlan('.', geometry, drives, PACKED);
  const [before, { remove }] = [sizeOfStore(folders[0]), disk];
  let peak = 0;
  const stopping = jest.spyOn(disk, 'remove').mockImplementation(async (path) => {
    peak = Math.max(peak, sizeOfStore(folders[0]));
    await remove(path);
    throw new Error('stopped');
  });
  for (let layer = 1; layer <= geometry.layers; layer++) {
    await expect(fill(plan)).rejects.toThrow('stopped');
    expect(readFileSync(storeFile(folders[0], `L${layer}.index`), 'latin1')).toMatch(/^DFINDEX2/);
    await expectSameValues(raw);
  }
  stopping.mockRestore();
  await fill(plan);
  expect(peak - before).toBeLessThanOrEqual(modelBytes(geometry) / geometry.layers);
  expect(sizeOfStore(folders[0])).toBeLessThan(0.7 * before);
  const versions = [file, storeFile(folders[0], 'store.json')].map(
    (path) => JSON.parse(readFileSync(path, 'utf8')).version,
  );
  expect(versions).toEqual([2, 2]);
});
