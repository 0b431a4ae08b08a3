// The store's files, under kills, power cuts and damage.
import {
  appendFileSync,
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { loadPlan } from '../../placement/planner/plan-file.js';
import { everyExpert } from '../../placement/planner/plan.js';
import { HEADER_BYTES, RECORD_BYTES, SYNCED_AT } from '../../placement/store/layer-index.js';
import { PlacementWriter } from '../../placement/store/placement-writer.js';
import { findStore, Store } from '../../placement/store/store.js';
import {
  driveOf,
  FIXTURES,
  flipByte,
  geometryOf,
  makePlan,
  patternedExpert,
  readStoredExpert,
  sizeOfStore,
  snapshotOf,
  storeFile,
} from '../helpers/placement.js';
import { scratchFolder } from '../helpers/product.js';

const GEOMETRY = geometryOf(2, 5, 64, 2);
const MODEL = { identity: 'model' };

const planOn = (shares, options = {}, geometry = GEOMETRY) =>
  makePlan(
    '.',
    geometry,
    shares.map((share) => driveOf(geometry, share)),
    options,
  );

/** Writes what is missing, and returns those experts. */
async function fill(plan, model = MODEL) {
  const writer = await PlacementWriter.open(plan, model);
  const missing = [...everyExpert(plan.geometry)].filter((id) => !writer.has(...id));
  await Promise.all(missing.toReversed().map((id) => writer.write(...id, patternedExpert(plan.geometry, ...id))));
  await writer.finish('model');
  await writer.close();
  return missing;
}

async function expectWhole(plan) {
  for (const id of everyExpert(plan.geometry)) {
    expect(Buffer.compare(await readStoredExpert(plan, ...id), patternedExpert(plan.geometry, ...id))).toBe(0);
  }
}

test('a version 1 store opens', () => expectWhole(loadPlan(join(FIXTURES, 'plan.json'))));

test('experts written in any order read back, within capacity and hidden from Spotlight', async () => {
  const { plan, folders } = await planOn([0.5, 0.3, 0.2]);
  await fill(plan);
  await expectWhole(plan);
  folders.forEach((folder, drive) => expect(sizeOfStore(folder)).toBeLessThanOrEqual(plan.drives[drive].capacity));
  expect(readdirSync(storeFile(folders[0], '')).sort()).toEqual([
    '.metadata_never_index',
    'L1.0.blocks',
    'L1.index',
    'L2.0.blocks',
    'L2.index',
    'store.json',
  ]);
});

test('runs of page-sized blocks are aligned, and scales are recoded except where their range is too wide', async () => {
  const geometry = geometryOf(1, 2, 3 * 16_384);
  const { plan, folders } = await planOn([1, 0.7], { scale4: true }, geometry);
  await fill(plan);
  await expectWhole(plan);
  expect(statSync(storeFile(folders[0], 'L1.0.blocks')).size).toBe(2 * (49 * 3 + 2 * 2) * 16_384);
  for (const folder of folders) {
    const store = await Store.open(await findStore(folder));
    for (const { firstBlock, blocks, offset, scaleBases } of [0, 1].flatMap((expert) => store.locate(1, expert))) {
      const baseOf = (block) => (firstBlock <= block && block < firstBlock + blocks ? 111 : expect.anything());
      expect([offset % 16_384, scaleBases]).toEqual([0, [baseOf(16), baseOf(33), -1]]);
    }
  }
});

test('asking for scale4 later recodes the store where it lies', async () => {
  const { plan, folders } = await planOn([1]);
  await fill(plan);
  expect(await fill({ ...plan, scale4: true })).toEqual([]);
  await fill({ ...plan, scale4: true });
  await expectWhole(plan);
  expect(statSync(storeFile(folders[0], 'L1.1.blocks')).size).toBe(5 * 50 * 64);
  expect(existsSync(storeFile(folders[0], 'L1.0.blocks'))).toBe(false);
});

test('an expert that is written again replaces the old one, even if it needs more room', async () => {
  const { plan } = await planOn([0.6, 0.6], { scale4: true });
  await fill(plan);
  const writer = await PlacementWriter.open(plan, MODEL);
  const noise = new Uint8Array(GEOMETRY.expertBytes).map((_, at) => at * 37);
  await writer.write(1, 2, noise);
  expect(Buffer.compare(await readStoredExpert(plan, 1, 2), noise)).toBe(0);
  await writer.write(1, 2, patternedExpert(GEOMETRY, 1, 2));
  await writer.close();
  await expectWhole(plan);
});

function markUnsynced(file) {
  const bytes = readFileSync(file);
  bytes.writeUInt32LE(0, SYNCED_AT);
  writeFileSync(file, bytes);
}

// Layer 1 lies in its files as experts 4, 3, 2, 1, 0.
test.each([
  ['a torn last record', (file) => truncateSync(file('L1.index'), HEADER_BYTES + 5 * RECORD_BYTES - 9), [0]],
  ['data with no record', (file) => appendFileSync(file('L1.0.blocks'), 'torn'), []],
  ['a damaged record', (file) => flipByte(file('L1.index'), HEADER_BYTES + RECORD_BYTES + 13), [3]],
  ['a damaged header', (file) => flipByte(file('L1.index'), 28), []],
  ['a lost index', (file) => rmSync(file('L1.index')), [0, 1, 2, 3, 4]],
  ['a short data file', (file) => truncateSync(file('L1.0.blocks'), 3 * GEOMETRY.expertBytes + 1), [0, 1]],
  ['a missing data file', (file) => rmSync(file('L1.0.blocks')), [0, 1, 2, 3, 4]],
  ['data lost in a power cut', (file) => [markUnsynced(file('L1.index')), flipByte(file('L1.0.blocks'), 5)], [4]],
  [
    'a kill while a layer was rewritten',
    (file) =>
      ['L1.1.blocks', 'L1.2.blocks.part', 'L1.index.part', 'L1.index.123'].map((name) =>
        writeFileSync(file(name), 'x'),
      ),
    [],
  ],
])('after %s only what was lost is written again', async (_, harm, lost) => {
  const { plan, folders } = await planOn([1]);
  await fill(plan);
  const size = sizeOfStore(folders[0]);
  harm((name) => storeFile(folders[0], name));
  expect(await fill(plan)).toEqual(lost.map((expert) => [1, expert]));
  expect(await fill(plan)).toEqual([]);
  await expectWhole(plan);
  expect(sizeOfStore(folders[0]) - size).toBeLessThanOrEqual(lost.length === 1 ? GEOMETRY.expertBytes : 4);
});

test('an index from another store is not believed', async () => {
  const [own, other] = [await planOn([1]), await planOn([1])];
  await Promise.all([fill(own.plan), fill(other.plan)]);
  cpSync(storeFile(other.folders[0], 'L2.index'), storeFile(own.folders[0], 'L2.index'));
  await expect(readStoredExpert(own.plan, 2, 0)).rejects.toThrow('no drive has a sound copy of expert 0 of layer 2');
  const before = snapshotOf(own.folders[0]);
  await expect(fill(own.plan)).rejects.toThrow('L2.index belongs to another store');
  expect(snapshotOf(own.folders[0])).toEqual(before);
});

test('a download’s store is its own until it is finished, and then its model’s', async () => {
  const { plan } = await planOn([1]);
  const writer = await PlacementWriter.open(plan, { origin: 'repo@1' });
  await expect(writer.finish('model')).rejects.toThrow('expert 0 of layer 1 has not been stored');
  await writer.close();
  await expect(PlacementWriter.open(plan, { origin: 'repo@2' })).rejects.toThrow('another model’s store');
  await expect(PlacementWriter.open(plan, MODEL)).rejects.toThrow('is unfinished');
  await fill(plan, { origin: 'repo@1' });
  expect(await fill(plan)).toEqual([]);
  await expect(PlacementWriter.open(plan, { identity: 'other' })).rejects.toThrow('another model’s store');
});

test('a damaged or lost store.json is written anew by its own plan, and by no other', async () => {
  const { plan, folders } = await planOn([1]);
  const { plan: stranger } = await makePlan('.', GEOMETRY, [driveOf(GEOMETRY, 1, folders[0])]);
  await fill(plan);
  const manifest = storeFile(folders[0], 'store.json');
  truncateSync(manifest, 20);
  await expect(fill(stranger)).rejects.toThrow('store.json is damaged');
  expect(await fill(plan)).toEqual([]);
  rmSync(manifest);
  await expect(fill(stranger)).rejects.toThrow('has a store’s files but no valid store.json');
  expect(await fill(plan)).toEqual([]);
  writeFileSync(manifest, readFileSync(manifest, 'utf8').replace('"version": 1', '"version": 3'));
  await expect(fill(plan)).rejects.toThrow('upgrade');
});

test('a plan that does not fit is refused before anything is written', async () => {
  const [geometry, folder] = [geometryOf(92, 896, 2 ** 26), join(scratchFolder(), 'new')];
  const { plan } = await makePlan('.', geometry, [driveOf(geometry, 1, folder)]);
  await expect(PlacementWriter.open(plan, MODEL)).rejects.toThrow(/needs 282 TB more on .*new, where .* is free/);
  expect(existsSync(folder)).toBe(false);
});
