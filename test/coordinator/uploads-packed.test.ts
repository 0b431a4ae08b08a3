// Packed experts from the drives to the kernel's input on a device with memory of its own: the stand-in GPU.
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { describe, expect, jest, test } from '@jest/globals';
import { realConfigJson } from '../../bench/synth/config.js';
import { ExpertFeed } from '../../coordinator/experts/expert-feed.js';
import { Heat } from '../../coordinator/experts/heat.js';
import { driveSources } from '../../drive-workers/supply.js';
import { Stream } from '../../gpu-worker/backend/backend.js';
import { ExpertRunner } from '../../gpu-worker/experts/expert-runner.js';
import { LandingBoard } from '../../gpu-worker/experts/landing-board.js';
import { parseConfig } from '../../model/config.js';
import { normalExpert } from '../../model/packing/synthetic.js';
import { packedDrives } from '../drive-workers/packed-drives.js';
import { startSupply, until } from '../helpers/drives.js';
import { openStandIn, STREAM_ORDERS } from '../helpers/stand-in.js';

const EXPERTS = 48;
const overrides = { routed_expert_hidden_size: 512, moe_intermediate_size: 512 };
const config = parseConfig(realConfigJson({ layers: 2, experts: EXPERTS, overrides }));
const upTo = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index);
/** Seven shares no factor with the size of any ring, so a slot that is overwritten too early shows. */
const model = packedDrives(
  upTo(7).map((seed) => normalExpert(512, 512, seed)),
  EXPERTS,
);
const { geometry } = model;

async function machine(drives, { order = 'shuffled', ram = 0, vram = 0, keepsPacked = true } = {}) {
  const options = { slots: EXPERTS + ram, keepsPacked, leavesChecks: true };
  const { supply } = await startSupply(driveSources(geometry, drives), options);
  const [board, heat] = [LandingBoard.create(EXPERTS), new Heat(geometry, undefined)];
  const counters = {
    expertReads: 0,
    vramHits: 0,
    ramHits: 0,
    cacheMisses: 0,
    writeBacks: 0,
    earlyUploads: 0,
    neededUploads: 0,
  };
  const feed = new ExpertFeed({
    config,
    supply,
    board,
    heat,
    counters,
    uploads: true,
    ramCacheSlots: ram,
    prefetchSlots: 16,
  });
  const backend = openStandIn({ order });
  const runner = new ExpertRunner(backend, geometry, board, supply.slabs);
  const seen = backend.allocate(EXPERTS * geometry.expertBytes);
  runner.device.resizeCache(vram);
  feed.cache.resizeVram(vram);
  feed.stager.room = runner.staging.room = 2;

  /** Returns the experts whose values were wrong when the kernel would have read them. */
  async function runLayer(experts, guess) {
    if (guess) feed.hint(1, Int32Array.from(guess), true);
    const offers = feed.stage(1, guess && Int32Array.from(guess));
    await Promise.all([...feed.prefetcher.reads.values()].map(({ landed }) => landed));
    runner.stage(offers);
    counters.earlyUploads += offers.filter(
      ({ cacheSlot, pieces }) => !pieces && runner.staging.marks.has(cacheSlot),
    ).length;
    const reads = feed.acquire(1, Int32Array.from(experts), [{ firstRow: 0, rows: experts.length / 16 }]);
    const guessed = runner.staging.marks.size;
    runner.stageNeeded();
    counters.neededUploads += runner.staging.marks.size - guessed;
    const landings = reads.orders.filter(({ whereabouts }) => whereabouts !== 'cached').length;
    await until(() => board.take(0, Infinity).filter(({ partFrom }) => partFrom === undefined).length === landings);
    runner.run(reads.orders, (jobs) => {
      for (const {
        pieces: [{ buffer, offset }],
        outputs: [at],
      } of jobs) {
        backend.copyBytes(Stream.compute, seen, at * geometry.expertBytes, buffer, offset, geometry.expertBytes);
      }
    });
    const bytes = new Uint8Array(geometry.expertBytes);
    const wrong = experts.filter((expert, at) => {
      backend.read(seen, at * bytes.length, bytes);
      return !model.hasRightValues(expert, bytes);
    });
    counters.writeBacks += reads.orders.filter(({ victim }) => victim).length;
    reads.finish(1);
    return { wrong, isDamaged: runner.endPass() };
  }
  return { runLayer, counters, feed, supply, backend, runner };
}

const SOUND = { wrong: [], isDamaged: false };

describe.each(STREAM_ORDERS)('with the streams running %s', (order) => {
  test('they are decoded into the ring, the staging slots and the VRAM cache, from the drives and from RAM', async () => {
    const drives = [model.drive({ count: 30 }), model.drive({ first: 20, count: 31 })];
    const { runLayer, counters } = await machine(drives, { order, ram: 20, vram: 8 });
    for (const experts of [upTo(48), upTo(16, 4), upTo(32, 4)]) expect(await runLayer(experts)).toEqual(SOUND);
    expect(Math.min(counters.ramHits, counters.vramHits)).toBeGreaterThan(0);
  });
});

describe.each([
  ['packed', () => [model.drive({ count: 30 }), model.drive({ first: 20, count: 31 })]],
  ['raw', () => [model.drive({ packed: false })]],
  ['half packed', () => [model.drive({ count: 30 }), model.drive({ first: 30, count: 21, packed: false })]],
])('with %s drives', (_, drives) => {
  test.each(['compute first', 'transfers first'])('VRAM’s victims come back from RAM whole, with %s', async (order) => {
    const { runLayer, counters } = await machine(drives(), { order, ram: 36, vram: 16 });
    for (const from of [0, 16, 32, 0, 16, 8]) expect(await runLayer(upTo(16, from))).toEqual(SOUND);
    expect([counters.cacheMisses, counters.writeBacks > 8]).toEqual([EXPERTS, true]);
  });
});

describe.each([
  ['the staging slots', {}],
  ['the VRAM cache', { ram: 8, vram: 16 }],
])('prefetches that land after they were offered go to %s before the routes are known', (_, room) => {
  test.each(STREAM_ORDERS)('and the wrong ones do no harm, with the streams running %s', async (order) => {
    const drives = [model.drive({ count: 30 }), model.drive({ first: 20, count: 31 })];
    const { runLayer, counters } = await machine(drives, { order, ...room });
    for (const from of [0, 16, 32, 8, 24, 0]) {
      const guess = upTo(16, from).map((expert, rank) => (rank === 1 && from > 0 ? (expert + 20) % EXPERTS : expert));
      expect(await runLayer(upTo(16, from), guess)).toEqual(SOUND);
    }
    expect(Math.min(counters.earlyUploads, counters.neededUploads)).toBeGreaterThanOrEqual(6);
  });
});

test('what an abandoned pass staged is not taken for the next expert in that slot', async () => {
  const { runLayer, feed, runner } = await machine([model.drive()], { ram: 32 });
  await runLayer(upTo(32));
  runner.stage(feed.stage(1, undefined));
  feed.cancelPrefetches();
  await runLayer(upTo(16, 16));
  expect(await runLayer(upTo(16, 8))).toEqual(SOUND);
});

test('a packed expert that has landed is uploaded in one copy', async () => {
  const { runLayer, backend } = await machine([model.drive({ count: 30 }), model.drive({ first: 30, count: 21 })], {
    ram: 16,
  });
  await runLayer(upTo(16));
  const copyBytes = jest.spyOn(backend, 'copyBytes');
  expect(await runLayer(upTo(16))).toEqual(SOUND);
  expect(copyBytes.mock.calls.filter(([stream]) => stream === Stream.transfer)).toHaveLength(16);
});

test('an expert that has to come from the raw reserve takes no place in a packed VRAM cache', async () => {
  const drive = model.drive();
  const { runLayer, feed } = await machine([drive, model.drive({ packed: false, reserve: true })], { vram: 32 });
  expect(await runLayer(upTo(16))).toEqual(SOUND);
  rmSync(drive.file);
  for (const from of [8, 8]) expect(await runLayer(upTo(16, from))).toEqual(SOUND);
  expect([...feed.cache.layers[0].vram.keys()].sort((a, b) => a - b)).toEqual(upTo(16));
});

test('an expert may be raw in the middle and packed at both ends', async () => {
  const drives = [
    model.drive({ count: 9 }),
    model.drive({ first: 9, count: 30, packed: false }),
    model.drive({ first: 39, count: 12 }),
  ];
  const { runLayer } = await machine(drives, { ram: 8 });
  for (const experts of [upTo(32), upTo(32)]) expect(await runLayer(experts)).toEqual(SOUND);
});

test('the device finds a wrong bit or a misplaced block, and once the CPU checks, the raw reserve serves', async () => {
  for (const spoil of [
    (drive) => writeFileSync(drive.file, readFileSync(drive.file).fill(0, 3000, 3002)),
    (drive) => (drive.holder.locate(1, 0)[0].checksums[5] ^= 1),
  ]) {
    const drive = model.drive();
    spoil(drive);
    const { runLayer, feed } = await machine([drive, model.drive({ packed: false, reserve: true })], {
      ram: 16,
    });
    expect((await runLayer(upTo(16))).isDamaged).toBe(true);
    expect(feed.noteDamage()).toBe(true);
    expect(await runLayer(upTo(16))).toEqual(SOUND);
    expect(feed.noteDamage()).toBe(false);
  }
});

test('more experts than there are full-size slots come from the raw reserve, and none stays in the cache', async () => {
  const drive = model.drive();
  const { feed, supply } = await machine([drive, model.drive({ packed: false, reserve: true })], { ram: EXPERTS });
  rmSync(drive.file);
  const board = feed.setting.board;
  const reads = feed.acquire(1, Int32Array.from(upTo(EXPERTS)), [{ firstRow: 0, rows: 3 }]);
  expect(feed.isShortOfSlots()).toBe(true);
  const whole = () => board.take(0, Infinity).filter(({ partFrom }) => partFrom === undefined);
  await until(() => (feed.noteConsumed(whole().map(({ job }) => job)), whole().length === EXPERTS));
  reads.finish(3);
  expect([feed.cache.ramSlotsHeld(), supply.freeSlots()]).toEqual([0, 2 * EXPERTS]);
});
