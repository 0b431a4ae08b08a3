// The verdict and the speed, on made-up rigs of the real model's size.
import { expect, test } from '@jest/globals';
import { GB, madeUpRig } from './made-up-rig.js';

const ssd = (ceiling, more = {}) => ({ ceiling: ceiling * GB, ...more });
const READING = { bytes: 26 * GB, passSeconds: 2, waiting: 0.9 };
const UPLOADING = { drives: [ssd(17), ssd(17)], bytes: 26 * GB, waiting: 0.4, passSeconds: 2 };

test.each([
  ['two equal drives', { ...READING, drives: [ssd(7), ssd(7)] }, 'drives', /^Balanced/],
  [
    'drives with no known ceiling',
    { ...READING, drives: [ssd(0, { rate: GB }), ssd(0, { rate: GB })] },
    'drives',
    /^Balanced/,
  ],
  [
    'unequal drives with their shares',
    { ...READING, drives: [ssd(12, { share: 0.8 }), ssd(3, { share: 0.2 })] },
    'drives',
    /^Balanced/,
  ],
  [
    'drives that are all below their ceilings',
    { ...READING, drives: [ssd(7, { rate: GB }), ssd(7, { rate: GB })] },
    'drives',
    /^Balanced.*bench drives/,
  ],
  [
    'a drive beside one with no ceiling to compare',
    { ...READING, drives: [ssd(7, { rate: 4 * GB }), ssd(0, { rate: 4 * GB })] },
    'drives',
    /^Balanced/,
  ],
  ['one drive', READING, 'drives', /only drive.*add a drive/],
  [
    'one drive and an unused spare',
    { ...READING, drives: [ssd(7, { share: 1 }), ssd(7, { share: 0 })] },
    'drives',
    /only drive/,
  ],
  [
    'a hot drive',
    { ...READING, drives: [ssd(7), ssd(7, { rate: 2 * GB })] },
    'drive',
    /^\/ssd1 is slower.*2 GB\/s, 29% of its ceiling.*cooling/,
  ],
  [
    'a lopsided placement',
    { ...READING, drives: [ssd(7, { share: 0.9 }), ssd(7, { share: 0.1 })] },
    'drive',
    /^\/ssd0 carries.*90% of the bytes with 50%.*placement plan/,
  ],
  [
    'a failed drive',
    { drives: [ssd(7), ssd(7, { healthy: false, errors: 3 })] },
    'drive',
    /^\/ssd1 is out of service. 3 /,
  ],
  ['a spine in RAM', { ...UPLOADING, spine: { uploadedBytes: 92 * GB } }, 'link', /92 GB.*46 GB\/s/],
  [
    'a spine that two GPUs upload',
    { ...UPLOADING, spine: { uploadedBytes: 92 * GB }, gpus: [{ name: 'cuda:0' }, { name: 'cuda:1' }] },
    'link',
    /^The links to the 2 GPUs .*92 GB.*23 GB\/s to cuda:0 and 23 GB\/s to cuda:1/,
  ],
  [
    'one card named twice',
    {
      ...UPLOADING,
      spine: { uploadedBytes: 92 * GB },
      gpus: [
        { name: 'cuda:0', share: 0.9 },
        { name: 'cuda:0', share: 0.1 },
      ],
    },
    'link',
    /^The link to the GPU .*46 GB\/s\./,
  ],
  [
    'a GPU in a slow slot',
    {
      passSeconds: 10,
      spine: { uploadedBytes: 92 * GB },
      gpus: [
        { name: 'cuda:0', share: 0.2 },
        { name: 'cuda:1', share: 0.8 },
      ],
    },
    'link',
    /^The link to cuda:1 .*80% of their time.*50% of the uploaded spine.*lanes/,
  ],
  ['experts that RAM holds', { passSeconds: 0.5, ramHits: 1400 }, 'link', /Experts .* at about 42 GB\/s/],
  ['a few experts that RAM holds', { passSeconds: 0.5, ramHits: 100 }, 'none', /only 0%/],
  [
    'a spine on disk',
    { bytes: 26 * GB, passSeconds: 16, waiting: 0.3, spine: { readBytes: 80 * GB, uploadedBytes: 92 * GB } },
    'spine',
    /80 GB of the 112 GB.*71%/,
  ],
  [
    'a slow processor, which hides a hot drive',
    { drives: [ssd(7), ssd(7, { rate: GB })], bytes: 26 * GB, passSeconds: 30, waiting: 0.1 },
    'none',
    /only 11%/,
  ],
  ['every expert cached', {}, 'none', /only 0%/],
])('the verdict on %s', (_, options, cause, words) => {
  const rig = madeUpRig(options);
  rig.runPasses(20);
  const { verdict } = rig.snapshot();
  expect(`${verdict.summary} ${verdict.evidence} ${verdict.advice}`).toMatch(words);
  expect([verdict.cause, verdict.drive !== undefined]).toEqual([cause, cause === 'drive']);
});

test('a drive is blamed for staying slow, and not for one bad moment', () => {
  const rig = madeUpRig({ ...READING, drives: [ssd(7), ssd(7)] });
  rig.runPasses(10);
  rig.drives[1].rate = 2 * GB;
  rig.runLayer();
  expect(rig.snapshot().verdict.summary).toMatch(/^Balanced/);
  rig.runPasses(10);
  expect(rig.snapshot().verdict.summary).toMatch(/^\/ssd1 is slower/);
});

test('the speed leaves out idle time and prefill, and falls during a stall', () => {
  const rig = madeUpRig({ passSeconds: 2 });
  rig.runPasses(4);
  rig.wait(3600);
  rig.counters.prefilledTokens += 100;
  rig.runPasses(3);
  expect(rig.snapshot().tokensPerSecond).toBeCloseTo(0.5);
  rig.wait(100);
  expect(rig.snapshot().tokensPerSecond).toBeLessThan(0.1);
});
