// The cache and the prefetcher as policies, on routes like the real model's.
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { fittedRoutes, recordedRoutes, uniformRoutes } from '../../bench/rig/routes.js';
import { realConfigJson } from '../../bench/synth/config.js';
import { ExpertFeed } from '../../coordinator/experts/expert-feed.js';
import { Heat } from '../../coordinator/experts/heat.js';
import { stagingSlot } from '../../gpu-worker/experts/device-slots.js';
import { LandingBoard } from '../../gpu-worker/experts/landing-board.js';
import { parseConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { K3_DATA, testWithK3Data } from '../helpers/product.js';

function feedOf(layers, { vram = 0, ram = 0 }, piecesOf = () => undefined) {
  const config = parseConfig(realConfigJson({ layers, experts: 896 }));
  const geometry = expertGeometry(config);
  const counters = { expertReads: 0, vramHits: 0, ramHits: 0, cacheMisses: 0, prefetchReads: 0, prefetchHits: 0 };
  const drives = { held: 0, prefetches: 0, nextOffset: 0, borrowed: new Set() };
  const supply = {
    borrowSlot() {
      const offset = drives.nextOffset++;
      drives.held++;
      drives.borrowed.add(offset);
      return { slab: 0, offset, release: () => (drives.held--, drives.borrowed.delete(offset)) };
    },
    read(_layer, expert, priority) {
      drives.held++;
      drives.prefetches += Number(priority === 'prefetch');
      return {
        landed: new Promise(() => {}),
        piecesNow: () => piecesOf(expert),
        isCacheable: () => true,
        promote() {},
        release: () => drives.held--,
      };
    },
  };
  const heat = new Heat(geometry, undefined);
  const feed = new ExpertFeed({
    config,
    supply,
    counters,
    heat,
    board: LandingBoard.create(896),
    ramCacheSlots: ram,
    prefetchSlots: 16,
  });
  feed.cache.resizeVram(vram);
  function pass(routes, firstRow, rows = 1) {
    for (const [index, all] of routes.entries()) {
      const reads = feed.acquire(1 + index, Int32Array.from(all.slice(firstRow, firstRow + rows).flat()), [
        { firstRow: 0, rows },
      ]);
      const slots = reads.orders.flatMap(({ cacheSlot }) => cacheSlot ?? []);
      expect(new Set(slots).size).toBe(slots.length);
      // A slab slot that has been released may be read into at once, so no write-back may still be bound for it.
      expect(reads.orders.filter(({ victim }) => victim && !drives.borrowed.has(victim.offset))).toEqual([]);
      reads.finish(rows);
    }
    expect(drives.held).toBe(feed.cache.ramSlotsHeld());
    expect(drives.held).toBeLessThanOrEqual(ram);
  }
  function hitRate(routes, from, to) {
    const before = counters.cacheMisses;
    for (let row = from; row < to; row++) pass(routes, row);
    return 1 - (counters.cacheMisses - before) / (16 * routes.length * (to - from));
  }
  return { geometry, feed, drives, counters, pass, hitRate };
}

test('a cache smaller than one token’s experts still hits, where an LRU never would', () => {
  const { geometry, hitRate } = feedOf(5, { ram: 4 * 8 });
  expect(hitRate(fittedRoutes(geometry, 100), 0, 100)).toBeGreaterThan(0.1);
});

test('a wide pass does not flush it', () => {
  const { geometry, pass, hitRate } = feedOf(5, { vram: 4 * 16, ram: 4 * 48 });
  const routes = fittedRoutes(geometry, 260);
  hitRate(routes, 0, 200);
  const before = hitRate(routes, 200, 250);
  pass(uniformRoutes(geometry, 1000), 0, 1000);
  expect(hitRate(routes, 250, 253)).toBeGreaterThan(0.8 * before);
});

test('full tiers hold no expert twice, hit as one cache of their size would, and keep the likeliest in VRAM', () => {
  const spares = 12;
  const [split, whole] = [feedOf(5, { vram: 4 * 24 + spares, ram: 4 * 48 }), feedOf(5, { ram: 4 * 72 })];
  const routes = fittedRoutes(split.geometry, 200);
  expect(split.hitRate(routes, 0, 200)).toBeGreaterThan(whole.hitRate(routes, 0, 200) - 0.02);
  for (const { vram, ram } of split.feed.cache.layers) expect(new Set([...vram.keys(), ...ram.keys()]).size).toBe(72);
  // VRAM has a third of the room.
  expect(split.counters.vramHits).toBeGreaterThan(split.counters.ramHits);
});

test('however VRAM is resized and passes are cut short, each of its slots is free or has one expert', () => {
  const { geometry, feed, pass, drives } = feedOf(4, { vram: 64, ram: 60 }, () => [{ slab: 0, offset: 0, blocks: 51 }]);
  const routes = fittedRoutes(geometry, 150);
  feed.stager.room = 3;
  for (let row = 0, slots = 64; row < 150; row++) {
    if (row % 10 === 9) feed.cache.resizeVram((slots = (row * 16) % 112));
    feed.stage(1, undefined);
    if (row % 7 === 6) {
      feed.acquire(1, Int32Array.from(routes[0][row]), [{ firstRow: 0, rows: 1 }]).abandon();
      feed.stage(2, undefined);
      feed.cancelPrefetches();
    } else pass(routes, row);
    const taken = feed.cache.layers.flatMap(({ vram }) => [...vram.values()].map(({ slot }) => slot));
    expect([...taken, ...feed.cache.layers[0].freeVramSlots].sort((a, b) => a - b)).toEqual([
      ...new Array(slots).keys(),
    ]);
    expect(drives.held).toBe(feed.cache.ramSlotsHeld());
  }
});

testWithK3Data('a 110 GB cache that starts empty serves half of the real trace’s generated rows', () => {
  const { geometry, pass, hitRate } = feedOf(93, { vram: 1500, ram: 4770 });
  const { layers, promptRows } = recordedRoutes(join(K3_DATA, 'router-trace-12rows.jsonl'), geometry);
  pass(layers, 0, promptRows);
  expect(hitRate(layers, promptRows, 12)).toBeGreaterThan(0.5);
});

test('the gap before a layer is offered its trusted guesses that only RAM holds, and then its hottest', () => {
  const { feed, pass } = feedOf(2, { ram: 64 }, (expert) => [{ slab: 0, offset: expert, blocks: 51 }]);
  const row = (first) => Array.from({ length: 16 }, (_, choice) => first + choice);
  const routes = [[row(0), row(100), row(115), row(300)]];
  const stage = (guess) => feed.stage(1, guess && Int32Array.from(guess)).map(({ pieces }) => pieces[0].offset);
  feed.stager.room = 3;
  for (const at of [0, 1, 2]) pass(routes, at);
  expect(stage(row(14))).toEqual([115, 116, 117]);

  feed.hint(1, Int32Array.from(row(300)), true);
  pass(routes, 3);
  expect(stage(row(14))).toEqual([14, 15, 115]);
  const { orders } = feed.acquire(1, Int32Array.from(row(0)), [{ firstRow: 0, rows: 1 }]);
  const staged = orders.filter(({ cacheSlot }) => cacheSlot !== undefined);
  // The staging slot that is left goes to an expert that the routes ask for.
  expect(staged.map(({ outputs, cacheSlot }) => [outputs[0], cacheSlot])).toEqual([
    [0, stagingSlot(3)],
    [14, stagingSlot(0)],
    [15, stagingSlot(1)],
  ]);
});

test('prefetching stops while guesses are wrong, and resumes when they come true', () => {
  const { geometry, feed, drives, pass } = feedOf(2, {});
  const routes = uniformRoutes(geometry, 201);
  const prefetchesWhen = (guessOf, from, to) => {
    const before = drives.prefetches;
    for (let row = from; row < to; row++) {
      feed.hint(1, Int32Array.from(routes[0][guessOf(row)]), true);
      pass(routes, row);
    }
    return drives.prefetches - before;
  };
  prefetchesWhen((row) => row + 1, 0, 50);
  expect(prefetchesWhen((row) => row + 1, 50, 100)).toBe(0);
  prefetchesWhen((row) => row, 100, 150);
  expect(prefetchesWhen((row) => row, 150, 200)).toBe(50 * 16);
});
