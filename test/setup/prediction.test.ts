import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { realConfigJson } from '../../bench/synth/config.js';
import { parseConfig } from '../../model/config.js';
import { hitRate } from '../../setup/prediction/cost.js';
import { predictionLines } from '../../setup/prediction/describe.js';
import { ASSUMED_GPU, describeHardware, withAnotherGpu } from '../../setup/prediction/hardware.js';
import { predict, speedOf } from '../../setup/prediction/prediction.js';

const config = parseConfig(realConfigJson({ layers: 93, experts: 896 }));
const FOUR_DRIVES = [13.6e9, 7.1e9, 7.1e9, 5.7e9];

const withGpu = (vramGb, ramGb) => ({ ...ASSUMED_GPU, vramBytes: vramGb * 1e9, ramBytes: ramGb * 1e9 });
const withoutGpu = (ramGb) => ({
  ...{ kind: 'cpu', vramBytes: 0, ramBytes: ramGb * 1e9, isMeasured: true },
  ...{ memoryRate: 35e9, uploadRate: Infinity, flops: 70e9 },
});
const speedOfK3 = (hardware, driveRates) => speedOf({ config, hardware, driveRates, packsExperts: true });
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
  ['a small card beside much RAM', withGpu(32, 256), FOUR_DRIVES, 'spine_uploads', /one more GPU with 32 GB/],
  ['too little RAM beside a small card', withGpu(12, 48), [7.1e9], 'spine_reads', /96 GB of RAM/],
])('%s: the bottleneck and the best upgrade are named', (_, hardware, drives, bottleneck, change) => {
  const { speed, upgrade } = predictK3(hardware, drives);
  expect([speed.bottleneck, upgrade.change]).toEqual([bottleneck, expect.stringMatching(change)]);
  expect(upgrade.tokens_per_second).toBeGreaterThan(speed.tokens_per_second);
});

test('a second GPU brings a second link, and one card named twice does not', () => {
  const one = withGpu(24, 256);
  const twice = { ...one, moreGpus: [{ vramBytes: 24e9, uploadRate: 50e9, link: 0 }], usesEveryGpu: true };
  const [large, logical] = [withGpu(48, 256), twice].map((gpus) => speedOfK3(gpus, FOUR_DRIVES).tokens_per_second);
  const two = predictK3(withAnotherGpu(one), FOUR_DRIVES);
  expect(logical / large).toBeGreaterThan(0.8);
  expect(logical / large).toBeLessThanOrEqual(1);
  expect(two.speed.tokens_per_second / logical).toBeGreaterThan(1.3);
  expect(two.speed.tokens_per_second / logical).toBeLessThan(2);
  expect(two).toMatchObject({
    machine: { vram_bytes: 48e9, gpus: [{ vram_bytes: 24e9 }, {}] },
    speed: { gpus_used: 2 },
  });
  expect(predictionLines(two)[0]).toContain('2 GPUs of 24 GB each (uploads at 50 GB/s each, assumed)');
});

test('a GPU that would not help is left out, and several GPUs need a size', async () => {
  const hardware = { ...withGpu(96, 128), moreGpus: [{ vramBytes: 1e9, uploadRate: 3e9, link: 1 }] };
  const prediction = predictK3(hardware, FOUR_DRIVES);
  expect(prediction.speed).toEqual(speedOfK3(withGpu(96, 128), FOUR_DRIVES));
  expect(predictionLines(prediction).join('\n')).toMatch(/2 GPUs of 96 GB \+ 1 GB [^]*GPUs used: 1,/);
  expect((await describeHardware({ vramGb: 24, gpus: 3, device: 'cpu' })).moreGpus).toMatchObject([
    { vramBytes: 24e9, link: 1 },
    { vramBytes: 24e9, link: 2 },
  ]);
  await expect(describeHardware({ gpus: 2, device: 'cpu' })).rejects.toThrow('give --vram-gb');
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
    const [slow, fast] = [1e9, 2e9].map((unit) => speedOfK3(withGpu(vramGb, ramGb), [unit * rate]));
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
