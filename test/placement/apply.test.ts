// Applying, replanning and repairing, through the real drive threads.
import { readFileSync, renameSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, jest, test } from '@jest/globals';
import { openCheckpoint } from '../../model/checkpoint.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { K3_MINI, K3_ODD, scratchFolder } from '../helpers/product.js';

// A drive cannot be filled for a test, so its free space is played.
const room = await import('../../support/disk-space.js');
const freeBytes = jest.fn(room.freeBytes);
jest.unstable_mockModule('../../support/disk-space.js', () => ({ ...room, freeBytes }));

const { applyPlan } = await import('../../placement/store/apply.js');
const { parseDriveSpecs } = await import('../../placement/planner/drive-spec.js');
const { heldBlocks, modelBytes } = await import('../../placement/planner/plan.js');
const { openStore } = await import('../../placement/store/open.js');
const { isFaulty, repairable, verifyPlan } = await import('../../placement/store/verify.js');
const { readEverything, serveFolder, writeBinFolder, writeSpineOnly } = await import('../helpers/drives.js');
const { driveOf, flipByte, makePlan, sizeOfStore, snapshotOf, storeFile } = await import('../helpers/placement.js');

const original = await openCheckpoint(K3_ODD);
const spineOnly = await openCheckpoint(writeSpineOnly(original));
const geometry = expertGeometry(original.config);
const { blockBytes, firstLayer } = geometry;
const DATA = `L${firstLayer}.0.blocks`;

const using = (checkpoint, more = {}) => ({ checkpoint, onWarning: () => {}, ...more });
const planOf = (drives, options) => makePlan(K3_ODD, geometry, drives, options);
const faultsOf = async (plan) => (await verifyPlan(plan, using(spineOnly))).map(isFaulty);
/** With no shards to fall back on. */
const readWith = (file) => readEverything(original, { checkpoint: spineOnly, placement: file });

async function applied(shares, options = {}) {
  const drives = shares.map((share) => driveOf(geometry, share));
  const made = await planOf(drives, options);
  return { ...made, drives, result: await applyPlan(made.plan, using(original)) };
}

async function damage(folder, expert, block) {
  const [{ file, offset }] = (await openStore(folder, original)).locate(firstLayer, expert);
  flipByte(file, offset + block * blockBytes);
}

async function repair(plan, checkpoint) {
  const damaged = repairable(plan, await verifyPlan(plan, using(checkpoint)));
  return applyPlan(plan, using(checkpoint, { damaged }));
}

test('an applied plan serves every expert, leaves the shards idle, and has nothing left to copy', async () => {
  const { plan, file, folders, result } = await applied([0.5, 0.4, 0.3]);
  expect(result.copiedBytes).toBe(heldBlocks(plan).reduce((a, b) => a + b) * blockBytes);
  expect(await readEverything(original, { placement: file })).toMatchObject({ served: folders, warnings: [] });
  expect(await applyPlan(plan, using(original))).toEqual({ experts: 0, copiedBytes: 0, rewrittenBytes: 0 });
});

test('a folder of expert files is a source, and an apply with no source says so', async () => {
  const { plan, file } = await planOf([driveOf(geometry, 1)], { scale4: true });
  await expect(applyPlan(plan, using(spineOnly))).rejects.toThrow(
    /no sound copy of expert 0 of layer \d+ and \d+ more/,
  );
  await applyPlan(plan, using(spineOnly, { from: parseDriveSpecs([writeBinFolder(original)]) }));
  await readWith(file);
});

test('existing copies, local or behind a URL, are planned around and never written', async () => {
  const files = writeBinFolder(original, (_, expert) => expert % 2 === 0);
  const { url } = await serveFolder(writeBinFolder(original, (_, expert) => expert % 4 === 1));
  const { plan, file, folders } = await planOf([`${files},rate=1GB/s`, `${url},rate=1GB/s`, driveOf(geometry, 0.3)]);
  expect(plan.drives.map(({ kind }) => kind)).toEqual(['copy', 'copy', 'store']);
  await applyPlan(plan, using(original));
  expect((await readWith(file)).served).toEqual(folders);
  const [first] = await verifyPlan(plan, using(original));
  expect([first.unverified > 0, isFaulty(first)]).toEqual([true, false]);
});

test('swapped mount points keep their rates, and need no copying', async () => {
  const folders = [scratchFolder(), scratchFolder()];
  const { plan, file } = await planOf([
    driveOf(geometry, 0.7, folders[0], '2GB/s'),
    driveOf(geometry, 0.4, folders[1]),
  ]);
  await applyPlan(plan, using(original));
  for (const [from, to] of [
    [folders[0], `${folders[0]}~`],
    [folders[1], folders[0]],
    [`${folders[0]}~`, folders[1]],
  ])
    renameSync(from, to);
  const { drives, warnings } = await readWith(file);
  expect([drives.map(({ path, ceiling }) => [path, ceiling]), warnings]).toEqual([
    [
      [folders[1], 2e9],
      [folders[0], 1e9],
    ],
    [],
  ]);
  expect(await applyPlan(plan, using(spineOnly))).toMatchObject({ copiedBytes: 0, rewrittenBytes: 0 });
});

test('another model’s plan or store is refused, as is a plan that was never applied', async () => {
  const { plan, file, folders } = await applied([1]);
  await expect(applyPlan(plan, using(await openCheckpoint(K3_MINI)))).rejects.toThrow('the plan is for another model');
  const twin = { ...original, identity: 'same shape, other weights' };
  await expect(applyPlan(plan, using(twin))).rejects.toThrow('another model’s store');
  await expect(readEverything(twin, { placement: file })).rejects.toThrow('another model’s store');
  rmSync(folders[0], { recursive: true });
  await expect(readWith(file)).rejects.toThrow(/has its store; mount them, or run "deltafin placement apply/);
});

test('adding a drive writes only that drive, from the old layout', async () => {
  const { drives, folders } = await applied([0.6, 0.5]);
  const before = folders.map(snapshotOf);
  const { plan, file } = await planOf([...drives, driveOf(geometry, 0.5)]);
  const { copiedBytes } = await applyPlan(plan, using(spineOnly));
  expect([copiedBytes, folders.map(snapshotOf)]).toEqual([heldBlocks(plan)[2] * blockBytes, before]);
  expect((await readWith(file)).served).toHaveLength(3);
});

test('a lost drive is survived, and replanning restores the second copy from the first', async () => {
  const { file, folders } = await applied([0.7, 0.7, 0.7], { survive: 1 });
  rmSync(folders[1], { recursive: true });
  expect((await readWith(file)).warnings).toEqual([expect.stringContaining(`drive ${folders[1]} is left out`)]);
  const { plan } = await planOf(
    [0, 2].map((drive) => driveOf(geometry, 1, folders[drive])),
    { survive: 1 },
  );
  const { copiedBytes, rewrittenBytes } = await applyPlan(plan, using(spineOnly));
  expect([copiedBytes < 0.65 * modelBytes(geometry), rewrittenBytes, await faultsOf(plan)]).toEqual([
    true,
    0,
    [false, false],
  ]);
});

test('the old layout is readable until the new one is whole, and only our own files are deleted', async () => {
  const old = await applied([0.6, 0.5]);
  const theirs = [join(old.folders[0], 'L1.0.blocks'), storeFile(old.folders[0], 'notes.txt')];
  for (const file of theirs) writeFileSync(file, 'mine');
  // The second drive is retired, and the first shrinks.
  const { plan, file } = await planOf([driveOf(geometry, 0.2, old.folders[0]), driveOf(geometry, 0.9)]);
  const onCopying = (done, total) => {
    if (done > total / 2) throw new Error('interrupted');
  };
  await expect(applyPlan(plan, using(spineOnly, { onCopying }))).rejects.toThrow('interrupted');
  expect((await readWith(old.file)).warnings).toEqual([]);
  const retired = snapshotOf(old.folders[1]);
  await applyPlan(plan, using(spineOnly));
  expect((await readWith(file)).warnings).toEqual([]);
  expect(sizeOfStore(old.folders[0])).toBeLessThanOrEqual(plan.drives[0].capacity);
  expect([snapshotOf(old.folders[1]), theirs.map((name) => readFileSync(name, 'utf8'))]).toEqual([
    retired,
    ['mine', 'mine'],
  ]);
});

test('full drives go layer by layer, and the earlier plan still runs half-way', async () => {
  const old = await applied([0.8, 0.3]);
  const { plan, file } = await planOf([driveOf(geometry, 0.2, old.folders[0]), driveOf(geometry, 0.81)]);
  freeBytes.mockReturnValueOnce(1);
  await expect(applyPlan(plan, using(spineOnly))).rejects.toThrow('where 1 B is free');
  const onCompacting = () => {
    throw new Error('interrupted');
  };
  // Less than the new drive takes in all, so the old one has to give room back as it goes.
  freeBytes.mockReturnValueOnce(0.5 * modelBytes(geometry));
  await expect(applyPlan(plan, using(spineOnly, { onCompacting }))).rejects.toThrow('interrupted');
  expect(snapshotOf(plan.drives[1].location).map(({ name }) => name)).toEqual([DATA, `L${firstLayer}.index`]);
  expect((await readWith(old.file)).warnings).toEqual([expect.stringContaining('lacks its part')]);
  await applyPlan(plan, using(spineOnly));
  expect((await readWith(file)).warnings).toEqual([]);
});

test('repair restores flipped, cut and deleted data from the other drives', async () => {
  const { plan, folders } = await applied([1, 1], { scale4: true });
  const before = folders.map((folder) => readFileSync(storeFile(folder, DATA)));
  // Two blocks of one expert, so that neither drive can supply all of it.
  await damage(folders[0], 0, 0);
  await damage(folders[1], 0, 16);
  truncateSync(storeFile(folders[0], `L${firstLayer + 1}.0.blocks`), 1000);
  rmSync(storeFile(folders[1], `L${firstLayer + 2}.index`));
  expect(await faultsOf(plan)).toEqual([true, true]);
  await repair(plan, spineOnly);
  expect(await faultsOf(plan)).toEqual([false, false]);
  expect(folders.map((folder, drive) => before[drive].equals(readFileSync(storeFile(folder, DATA))))).toEqual([
    true,
    true,
  ]);
});

test('a last copy is restored only from a source that matches its checksum', async () => {
  const { plan, folders } = await applied([1]);
  await damage(folders[0], 3, 0);
  await expect(repair(plan, spineOnly)).rejects.toThrow(
    `no sound copy of expert 3 of layer ${firstLayer} on ${folders[0]}`,
  );
  const root = writeSpineOnly(original);
  flipByte(join(writeBinFolder(original, undefined, join(root, 'k3-experts')), `L${firstLayer}-E3.bin`), 9);
  await expect(repair(plan, await openCheckpoint(root))).rejects.toThrow('does not match the checksums');
  await repair(plan, original);
  expect(await faultsOf(plan)).toEqual([false]);
});
