// Packed experts from the drives to their slots, through the real threads, addon and codec.
import { randomBytes } from 'node:crypto';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { packedDrives } from './packed-drives.js';
import { timedSources } from '../../bench/drives/emulated-drives.js';
import { writeExpertFile } from '../../bench/drives/aliased-experts.js';
import { crc32c } from '../../drive-workers/blocks.js';
import { driveSources } from '../../drive-workers/supply.js';
import { normalExpert } from '../../model/packing/synthetic.js';
import { ALL_BLOCKS } from '../../placement/planner/block-set.js';
import { layoutFrom } from '../../placement/planner/plan.js';
import { behindServer, startSupply } from '../helpers/drives.js';
import { scratchFolder } from '../helpers/product.js';

/** The smallest blocks that get a spare page, as real ones do. */
const large = packedDrives([normalExpert(2048, 2048, 1)], 1000);
const small = packedDrives(
  [1, 2, 3].map((seed) => normalExpert(512, 512, seed)),
  1000,
);

async function start(model, drives, options) {
  const started = await startSupply(driveSources(model.geometry, drives), options);
  async function check(expert) {
    const read = started.supply.read(1, expert, 'demand');
    const pieces = await read.landed;
    expect(model.hasRightValues(expert, model.decode(started.supply.slabs, pieces))).toBe(true);
    read.release();
    return { pieces, isCacheable: read.isCacheable() };
  }
  return { ...started, check };
}

/** Random bytes lose only the little that folding −0 saves. */
const incompressible = (bytes) => new Uint8Array(randomBytes(bytes));

const damage = ({ file }) => writeFileSync(file, readFileSync(file).fill(7, 3000, 3050));

describe.each([
  ['kept packed', true],
  ['decoded by the reading threads', false],
])('experts that are %s', (_, keepsPacked) => {
  test.each([
    ['small', small],
    ['large', large],
  ])('land whole from %s slices, replicas and a URL', async (size, model) => {
    const drives = [
      model.drive({ count: 20 }),
      model.drive({ first: 16, count: 18 }),
      model.drive({ first: 10, count: 31 }),
      await behindServer(model.drive({ first: 41, count: 10 })),
    ];
    const { check, supply, reads } = await start(model, drives, { keepsPacked, slots: 3 });
    const landed = await Promise.all([0, 1, 2, 3, 4, 5].map(check));
    expect(landed.every(({ pieces }) => pieces.every(({ storedBytes }) => Boolean(storedBytes) === keepsPacked))).toBe(
      true,
    );
    expect(landed.every(({ isCacheable }) => isCacheable)).toBe(true);
    expect(supply.drives().map(({ errors }) => errors)).toEqual([0, 0, 0, 0]);
    const bytesRead = reads.reduce((total, { bytes }) => total + bytes, 0);
    expect(bytesRead / (6 * model.geometry.expertBytes)).toBeLessThan(size === 'large' ? 0.88 : 0.92);
  });

  test('may come partly from a listed raw drive', async () => {
    const drives = [large.drive({ count: 30 }), large.drive({ first: 30, count: 21, packed: false })];
    const { pieces, isCacheable } = await (await start(large, drives, { keepsPacked, slots: 1 })).check(0);
    expect([isCacheable, new Set(pieces.map(({ storedBytes }) => !storedBytes)).size]).toEqual([
      true,
      keepsPacked ? 2 : 1,
    ]);
  });

  test('are read from a replica when damaged, and else from the raw reserve', async () => {
    const [bad, replica, reserve] = [
      small.drive(),
      small.drive({ reserve: true }),
      small.drive({ packed: false, reserve: true }),
    ];
    damage(bad);
    const mirrored = await start(small, [bad, replica], { keepsPacked });
    expect((await mirrored.check(0)).isCacheable).toBe(true);
    expect(mirrored.warnings).toContain(
      `drive ${bad.path} failed to read expert 0 of layer 1: the bytes do not match their checksum`,
    );

    const { check, supply } = await start(small, [bad, reserve], { keepsPacked });
    expect([(await check(1)).isCacheable, supply.drives()[1].bytes]).toEqual([true, 0]);
    expect((await check(0)).isCacheable).toBe(!keepsPacked);
    rmSync(bad.file);
    await Promise.all(Array.from({ length: 60 }, (__, expert) => check(expert)));
    expect(supply.drives().map(({ healthy }) => healthy)).toEqual([false, true]);
  });
});

test('a block that matches its checksum but cannot be decoded is a fault of its drive', async () => {
  const drive = small.drive();
  const [run] = drive.holder.locate(1, 0);
  damage(drive);
  run.checksums[0] = crc32c(readFileSync(drive.file).subarray(0, run.packedBytes[0]));
  const { check } = await start(small, [drive]);
  await expect(check(0)).rejects.toThrow(`drive ${drive.path}: a packed block cannot be decoded`);
});

test('slots are smaller only where the device decodes and every listed drive is packed', () => {
  const { geometry } = large;
  const [packed, raw] = [large.drive(), large.drive({ packed: false })];
  const memory = (drives, uploads) => driveSources(geometry, drives).memoryFor(uploads);
  const { slotBytes, extraBytes } = memory([packed, { ...raw, reserve: true }], true);
  expect(slotBytes / geometry.expertBytes).toBeLessThan(
    0.88 + 4096 / geometry.blockBytes + 0.1 * Number(process.platform === 'darwin'),
  );
  expect(Math.floor(extraBytes / geometry.expertBytes)).toBeGreaterThanOrEqual(geometry.perToken);
  expect(memory([packed], false)).toEqual({ slotBytes: geometry.expertBytes, extraBytes: 0, keepsPacked: false });
  expect(memory([packed, raw], true)).toMatchObject({ extraBytes: 0, keepsPacked: true });
  expect(memory([raw], true)).toEqual({ slotBytes: geometry.expertBytes, extraBytes: 0, keepsPacked: false });
});

test('one expert that does not pack takes a full-size slot, and makes no other slot larger', async () => {
  const usual = normalExpert(512, 512, 1);
  const model = packedDrives([...new Array(29).fill(usual), incompressible(usual.length)].reverse(), 30);
  const drives = [model.drive()];
  expect(driveSources(model.geometry, drives).memoryFor(true).slotBytes).toBeLessThan(0.92 * usual.length);
  const { check } = await start(model, drives, { keepsPacked: true });
  expect([(await check(0)).isCacheable, (await check(1)).isCacheable]).toEqual([false, true]);
});

test.each([1, 3])('a slot of %i timed drives holds a really packed expert, which is really checked', async (count) => {
  const { geometry, experts } = large;
  const rig = {
    geometry,
    layout: layoutFrom(1000, () => new Array(count).fill(ALL_BLOCKS)),
    rates: new Array(count).fill(1e9),
  };
  const file = await writeExpertFile(join(scratchFolder(), 'experts'), experts, { packed: true });
  const sources = timedSources(rig, file);
  expect(sources.memoryFor(true).slotBytes).toBe(driveSources(geometry, [large.drive()]).memoryFor(true).slotBytes);
  for (const keepsPacked of [false, true]) {
    const { supply, reads } = await startSupply(sources, { slots: 1, keepsPacked });
    const read = supply.read(1, 3, 'demand');
    expect(large.hasRightValues(3, large.decode(supply.slabs, await read.landed))).toBe(true);
    expect(reads.reduce((total, { bytes }) => total + bytes, 0)).toBe(file.storedBytes);
    read.release();
    if (!keepsPacked) continue;
    for (const slab of supply.slabs) slab.fill(0);
    await expect(supply.read(1, 3, 'demand').landed).rejects.toThrow('do not match their checksum');
  }
});
