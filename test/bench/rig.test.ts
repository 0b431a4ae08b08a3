import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { shareableBlock } from '../../bench/harness/describe.js';
import { figuresOf } from '../../bench/harness/figures.js';
import { loadRun } from '../../bench/harness/record.js';
import { inProduct } from '../helpers/engine.js';
import { scratchFolder } from '../helpers/product.js';

/** A prompt of five rows and seven more steps, in which each row takes the next 16 of 48 experts. */
function writeTrace() {
  const row = (at) => Array.from({ length: 16 }, (_, choice) => (16 * at + choice) % 48);
  const steps = [[0, 1, 2, 3, 4], [5], [6], [7], [8], [9], [10], [11]];
  const lines = steps.flatMap((rows, step) =>
    Array.from({ length: 92 }, (_, index) => JSON.stringify({ step, layer: index + 1, ids: rows.flatMap(row) })),
  );
  const file = join(scratchFolder(), 'trace.jsonl');
  writeFileSync(file, lines.join('\n'));
  return file;
}

/** So slow that the drives, not this CPU, set the pace: an engine that skipped their waits would beat its floor. */
const DRIVES = [0.2e9, 0.1e9].map((rate) => ({ rate, capacity: 1e9 }));
const EXPERT_BYTES = 51 * 8192;

test('the rig runs every scenario through the engine, saves the run, and never beats its drives', async () => {
  const file = join(scratchFolder(), 'run.json');
  await inProduct(
    async ({ input, load }) => {
      const ballast = (await load('drive-workers/slabs/aligned-memory.js')).allocateAligned(1.5e9).fill(1);
      (await load('drive-workers/sources/io-addon.js')).ioAddon().dropPages(ballast);
      const overrides = { routed_expert_hidden_size: 512, moe_intermediate_size: 512 };
      await (
        await load('bench/rig/run.js')
      ).runRigScenarios({
        ...input,
        shape: { layers: 3, experts: 48, vocab: 512, narrow: true, overrides },
        scenarios: (await load('bench/rig/names.js')).SCENARIO_NAMES,
        options: { device: 'cpu', ramGb: 8, parallel: 3 },
        flags: {},
        maxTokens: 3,
        onArm: () => {},
      });
      return null;
    },
    { file, machine: { drives: DRIVES }, packsExperts: false, trace: writeTrace() },
  );
  const run = loadRun(file);
  const phases = run.arms.map(({ name, trials: [{ prefill, decode }] }) => [
    name,
    prefill.tokens,
    decode.tokens,
    decode.simulated_tokens,
    decode.cache_misses,
  ]);
  expect(phases).toEqual([
    ['no cache', 1, 3, undefined, 96],
    ['real bytes at a third of the rate', 1, 3, undefined, 96],
    ['24 GB of VRAM, int8 spine', 1, 3, undefined, 96],
    ['3-token prompt, uniform routes', 3, 0, undefined, 0],
    ['131,072 positions, synthetic state', 1, 3, undefined, 96],
    ['simulated acceptance length 2', 1, 3, 6, 192],
    ['simulated acceptance length 4', 1, 3, 12, 288],
    ['simulated acceptance length 8', 1, 3, 24, 288],
    ['defaults, recorded routes', 5, 3, undefined, 0],
    ['defaults, synthetic routes', 1, 3, undefined, expect.any(Number)],
    ['unpacked, recorded routes', 5, 3, undefined, 0],
    ['packed, recorded routes', 5, 3, undefined, 0],
    ['unpacked, no cache', 1, 3, undefined, 96],
    ['unpacked, 3-token prompt', 3, 0, undefined, 0],
    ['packed, no cache', 1, 3, undefined, 96],
    ['packed, 3-token prompt', 3, 0, undefined, 0],
    ['3-token prompt, uniform routes', 3, 0, undefined, 0],
    ['defaults, simulated look-ahead', 1, 3, undefined, expect.any(Number)],
    ['no cache, simulated look-ahead', 1, 3, undefined, 96],
    ['255 drafts that all hold', 1, 3 * 256, 3 * 256, expect.any(Number)],
    ['batch of 3, synthetic states', 3, 2 * 3, undefined, expect.any(Number)],
    ['batch of 3, 7 drafts, simulated acceptance length 3', 3, 2 * 3 * 3, 2 * 3 * 3, expect.any(Number)],
    ['scoring 3 documents of 3 tokens', 9, 0, undefined, 0],
  ]);
  // Simulated tokens are the rows that the engine says it ran, and the drives' own counts show the reads.
  const drafted = run.arms.filter(({ name }) => name.startsWith('simulated')).map(({ trials }) => trials[0].decode);
  expect(drafted.map(({ passes, drafts }) => [passes, drafts])).toEqual([
    [3, 3],
    [3, 9],
    [3, 21],
  ]);
  const passesOf = (start) => run.arms.findLast(({ name }) => name.startsWith(start)).trials[0].decode;
  expect(passesOf('255 drafts')).toMatchObject({ passes: 3, drafts: 3 * 255 });
  expect(passesOf('batch of 3')).toMatchObject({ passes: 2, drafts: 2 * 3 * 7 });
  const [fast, slow] = run.arms[0].drives.map(({ bytes }) => bytes);
  expect(fast + slow).toBe(4 * 32 * EXPERT_BYTES);
  expect(fast).toBeGreaterThan(slow);

  const [unpacked, packed] = ['unpacked', 'packed'].map(
    (label) => run.arms.find(({ name }) => name === `${label}, no cache`).trials[0].decode,
  );
  expect(unpacked.expert_read_bytes).toBe(96 * EXPERT_BYTES);
  expect(packed.expert_read_bytes).toBeLessThan(0.92 * unpacked.expert_read_bytes);
  expect(packed.memory_bytes).toBeLessThan(unpacked.memory_bytes);

  const decodes = figuresOf(run).filter(({ figure }) => figure === 'decode');
  expect(decodes[0].floors.drives).toBeCloseTo((32 * EXPERT_BYTES) / 0.3e9, 9);
  expect(decodes[1].floors.drives).toBeCloseTo(3 * decodes[0].floors.drives, 9);
  expect(decodes.filter(({ simulated }) => simulated)).toHaveLength(5);
  for (const { seconds, floors } of decodes) expect(seconds.median).toBeGreaterThan(floors.drives);
  if (process.platform === 'linux') expect(run.arms[0].trials[0].peak_ram_bytes).toBeLessThan(1.5e9);
  expect(shareableBlock(run)).toContain('not measurements of Kimi K3');
  expect(shareableBlock(run)).toMatch(/simulated acceptance length 4 *\| decode, per simulated token/);
});
