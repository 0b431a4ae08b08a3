// Measuring the rate and the room of drives that are given with neither.
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, jest, test } from '@jest/globals';

// No test can choose its file system, so the kind and the free space that statfs reports are played.
const fileSystem = { type: 0xef53, bsize: 1, bavail: 40e6 };
jest.unstable_mockModule('node:fs', () => ({ ...fs, statfsSync: () => fileSystem }));
const io = await import('../../drive-workers/sources/io-addon.js');
const evictFile = jest.fn(io.ioAddon().evictFile);
const addon = Object.create(io.ioAddon(), { evictFile: { value: evictFile } });
jest.unstable_mockModule('../../drive-workers/sources/io-addon.js', () => ({ ...io, ioAddon: () => addon }));

const { geometryOf, makePlan } = await import('../helpers/placement.js');
const { scratchFolder } = await import('../helpers/product.js');

const GEOMETRY = geometryOf(1, 2, 64);
const planOf = (drives) => makePlan('.', GEOMETRY, drives);

test('what is not given is measured, and paths on one file system share its room', async () => {
  const parent = scratchFolder();
  const { plan, warnings } = await planOf([join(parent, 'a'), join(parent, 'b')]);
  expect(warnings[0]).toContain('are on one file system, and share its free space');
  for (const { rate, capacity } of plan.drives) {
    expect([rate > 0, capacity > 18e6, capacity < 20e6]).toEqual([true, true, true]);
  }
  fs.mkdirSync(join(parent, 'a'));
  fs.symlinkSync(join(parent, 'a'), join(parent, 'b'));
  await expect(planOf([join(parent, 'a'), join(parent, 'b')])).rejects.toThrow('are one folder');
});

test('files that were just written leave the page cache before they are timed', async () => {
  const folder = scratchFolder();
  const files = [0, 1].map((expert) => join(folder, `L1-E${expert}.bin`));
  for (const file of files) fs.writeFileSync(file, Buffer.alloc(GEOMETRY.expertBytes));
  evictFile.mockClear();
  await planOf([folder]);
  expect(evictFile.mock.calls.flat()).toEqual(files);
});

test('on ZFS, whose cache cannot be emptied, the measured rate is capped and the user is told', async () => {
  fileSystem.type = 0x2fc12fc1;
  const { plan, warnings } = await planOf([scratchFolder()]);
  expect(plan.drives[0].rate).toBeLessThanOrEqual(3e9);
  expect(warnings).toEqual([expect.stringMatching(/cannot be measured, since ZFS .* give its rate/)]);
  expect((await planOf([`${scratchFolder()},rate=7GB/s`])).warnings).toEqual([]);
});
