// The rig's synthetic routes, guesses and slow reads, held to the published figures that they stand for.
import { expect, test } from '@jest/globals';
import { delayOf } from '../../bench/drives/latency-tail.js';
import { simulatedGuesser } from '../../bench/rig/guesses.js';
import { fittedRoutes, replay } from '../../bench/rig/routes.js';
import { realConfigJson } from '../../bench/synth/config.js';
import { DirectReader, sharedClock } from '../../drive-workers/sources/direct-reader.js';
import { parseConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';

const config = parseConfig(realConfigJson({ layers: 14, experts: 896 }));
const geometry = expertGeometry(config);
const layers = fittedRoutes(geometry, 320);
const mean = (values) => values.reduce((a, b) => a + b, 0) / values.length;

test('rows overlap as the real model’s do', () => {
  const shared = (rows, at, lag) => rows[at].filter((expert) => rows[at + lag].includes(expert)).length / 16;
  for (const [lag, real] of [
    [1, 0.343],
    [2, 0.234],
    [4, 0.13],
    [8, 0.094],
  ]) {
    const overlap = mean(layers.flatMap((rows) => rows.slice(lag).map((_, at) => shared(rows, at, lag))));
    expect(Math.abs(overlap - real)).toBeLessThan(0.05);
  }
});

test.each([
  [77, 0.537],
  [103, 0.584],
  [157, 0.647],
  [258, 0.729],
  [323, 0.766],
])('an LRU of %i GB hits within 3 points of its published %f', (gigabytes, published) => {
  const room = ((gigabytes * 1e9) / geometry.expertBytes / 92) * layers.length;
  const [cache, hits] = [new Set(), []];
  const oldestFirst = cache.values();
  for (let row = 0; row < 320; row++) {
    for (const key of layers.flatMap((rows, layer) => rows[row].map((expert) => 896 * layer + expert))) {
      hits.push(Number(cache.delete(key)));
      if (cache.add(key).size > room) cache.delete(oldestFirst.next().value);
    }
  }
  expect(Math.abs(mean(hits) - published)).toBeLessThan(0.03);
});

test('guesses are right as often as published, by rank and where a residual block starts', () => {
  const onRoutes = replay(layers, geometry, simulatedGuesser(config));
  const [usual, blockStarts] = [[], []];
  for (let row = 0; row < 320; row++) {
    for (let layer = 1; layer < 13; layer++) {
      const routes = { ids: new Int32Array(16) };
      onRoutes(layer, routes);
      const guess = [...routes.simulatedGuess()];
      if (new Set(guess).size < 16) throw new Error('an expert was guessed twice');
      ((layer + 1) % config.blockSize === 0 ? blockStarts : usual).push(
        guess.map((expert) => Number(layers[layer][row].includes(expert))),
      );
    }
  }
  for (const [rank, published] of [
    [1, 0.92],
    [4, 0.8],
    [10, 0.53],
    [16, 0.28],
  ]) {
    expect(Math.abs(mean(usual.map((rights) => rights[rank - 1])) - published)).toBeLessThan(0.03);
  }
  expect(mean(blockStarts.flat())).toBeCloseTo(0.2, 1);
});

test('a slow read is as late as the measured percentiles say, and long reads meet the tail more often', async () => {
  const lateMicroseconds = (bytes, random) => Math.round(delayOf(bytes, random).lateSeconds * 1e6);
  expect([0.3, 0.999, 0.9999].map((share) => lateMicroseconds(4096, share))).toEqual([0, 119 - 68, 396 - 68]);
  expect(lateMicroseconds(10 * 131_072, 0.999 ** 10)).toBe(119 - 68);

  const reader = new DirectReader({ rate: 1e9 });
  const read = (delay) => reader.read({ file: '', offset: 0, length: 8, at: 0, delay }, new Uint8Array(8));
  const start = sharedClock();
  const [slow, next] = await Promise.all([read({ busySeconds: 0.02, lateSeconds: 0.03 }), read(undefined)]);
  reader.close();
  expect([slow.endedAt - start > 49, next.endedAt - start > 19]).toEqual([true, true]);
});
