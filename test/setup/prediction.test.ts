import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { realConfigJson } from '../../bench/synth/config.js';
import { parseConfig } from '../../model/config.js';
import { hitRate } from '../../setup/prediction/cost.js';
import { predictionLines } from '../../setup/prediction/describe.js';
import { ASSUMED_GPU } from '../../setup/prediction/hardware.js';
import { predict } from '../../setup/prediction/prediction.js';

const config = parseConfig(realConfigJson({ layers: 93, experts: 896 }));
const FOUR_DRIVES = [13.6e9, 7.1e9, 7.1e9, 5.7e9];

const withGpu = (vramGb, ramGb) => ({ ...ASSUMED_GPU, vramBytes: vramGb * 1e9, ramBytes: ramGb * 1e9 });
const withoutGpu = (ramGb) => ({
  ...{ kind: 'cpu', vramBytes: 0, ramBytes: ramGb * 1e9, isMeasured: true },
  ...{ memoryRate: 35e9, uploadRate: Infinity, flops: 70e9 },
});
const predictK3 = (hardware, driveRates, options = {}) =>
  predict({ config, hardware, driveRates, packsExperts: true, options });

test('a 25 GB machine is told that it must read the spine for every token', () => {
  const prediction = predictK3(withoutGpu(25), [7.1e9]);
  // At least 57 GB of packed spine and 22 GB of experts come from that one drive.
  expect(prediction.speed.tokens_per_second).toBeLessThan(7.1 / 79);
  expect(prediction.speed.tokens_per_second).toBeGreaterThan(0.05);
  expect(prediction.speed.bottleneck).toBe('spine_reads');
  expect(predictionLines(prediction).join('\n')).toMatch(/25 GB of RAM, no GPU[^]*spine[^]*Best upgrade: one more SSD/);
});

test.each([
  ['a card that holds the spine', withGpu(149, 135), [7.1e9], 'expert_reads', /SSD/],
  ['a small card beside much RAM', withGpu(32, 256), FOUR_DRIVES, 'spine_uploads', /GPU with 64 GB/],
  ['too little RAM beside a small card', withGpu(12, 48), [7.1e9], 'spine_reads', /96 GB of RAM/],
])('%s: the bottleneck and the best upgrade are named', (_, hardware, drives, bottleneck, change) => {
  const { speed, upgrade } = predictK3(hardware, drives);
  expect([speed.bottleneck, upgrade.change]).toEqual([bottleneck, expect.stringMatching(change)]);
  expect(upgrade.tokens_per_second).toBeGreaterThan(speed.tokens_per_second);
});

test('a machine that is too small is told so, in place of a speed', () => {
  const prediction = predictK3(withoutGpu(2), [7.1e9]);
  expect(prediction.speed).toBeUndefined();
  expect(predictionLines(prediction)[1]).toMatch(/does not run: .*RAM/);
});

test('no prediction beats the drives, and a faster drive never makes one worse', () => {
  const machines = fc.record({
    vramGb: fc.integer({ min: 16, max: 200 }),
    ramGb: fc.integer({ min: 16, max: 512 }),
    rate: fc.integer({ min: 1, max: 60 }),
  });
  const holds = ({ vramGb, ramGb, rate }) => {
    const [slow, fast] = [1e9, 2e9].map((unit) => predictK3(withGpu(vramGb, ramGb), [unit * rate]).speed);
    expect(slow.tokens_per_second).toBeLessThan(rate / (22.4 * (1 - slow.cache_hit_rate)));
    expect(slow.first_token_seconds).toBeGreaterThan(1250 / rate);
    expect(fast.tokens_per_second).toBeGreaterThanOrEqual(slow.tokens_per_second);
  };
  fc.assert(fc.property(machines, holds), { seed: 14, numRuns: 10 });
});

test('hit rates follow the published ones', () => {
  expect([0, 103 / 1446, 1, 2].map(hitRate)).toEqual([0, 0.584, 1, 1]);
  expect(hitRate(130 / 1446)).toBeCloseTo(0.6155, 4);
});
