// A packed or streamed spine under the whole engine, on a device with memory of its own: the stand-in GPU.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { openCheckpoint } from '../../model/checkpoint.js';
import { storeFolderIn } from '../../placement/store/store.js';
import { layOutSpine } from '../../setup/spine/shares.js';
import { shareFolderIn } from '../../setup/spine/spine-copies.js';
import { applyPlan } from '../helpers/drives.js';
import { hasCuda, inProduct, randomIds } from '../helpers/engine.js';
import { K3_ODD, scratchFolder, testIf } from '../helpers/product.js';
import { onStandIn } from '../helpers/stand-in.js';
import { tightBudgets } from './memory-budgets.js';

const COMMON = { modelRoot: K3_ODD, device: 'cpu', context: 320, draft: 'off', cacheGb: 0 };
const request = (length) => ({ promptIds: randomIds(length), maxNew: 3, logprobs: 8, ignoreStop: true });
const [SHORT, LONG] = [request(5), request(300)];

/**
 * Answers `requests` in turn with each of `variants`, in one process. A variant's `gpu` holds the stand-in's settings,
 * and its `ruins` is a folder in which the head and layer 3, the first to stream, are overwritten once the engine has started.
 */
const answer = (variants, requests = [SHORT], env = {}) =>
  inProduct(
    async ({ input, withEngine, collect }) => {
      const { readdirSync, readFileSync, writeFileSync } = process.getBuiltinModule('node:fs');
      const results = [];
      for (const { gpu = {}, ruins, ...options } of input.variants) {
        process.env.STAND_IN_GPU = JSON.stringify(gpu);
        const [answers, readBytes, warnings] = [[], [], []];
        const onWarning = (message) =>
          /is kept in|useful expert cache|--spine int8/.test(message) || warnings.push(message);
        await withEngine({ ...input.common, ...options, onWarning }, async (engine) => {
          for (const name of ruins ? readdirSync(ruins, { recursive: true }) : []) {
            if (/(head|layer-003).*bin$/.test(name))
              writeFileSync(`${ruins}/${name}`, readFileSync(`${ruins}/${name}`).fill(1));
          }
          // Only experts' reads are events, so the rest of a drive's bytes are the spine's.
          const expertBytes = [];
          engine.events.on('read', ({ drive, bytes }) => (expertBytes[drive] = (expertBytes[drive] ?? 0) + bytes));
          const byDrive = () =>
            engine.status().drives.map(({ path, bytes }, at) => [path, bytes - (expertBytes[at] ?? 0)]);
          const total = () => byDrive().reduce((sum, [, bytes]) => sum + bytes, 0);
          for (const request of input.requests) {
            const before = total();
            answers.push(await collect(engine.generate(request)));
            readBytes.push(total() - before);
          }
          const spineBytes = Object.fromEntries(byDrive());
          results.push({ answers, readBytes, spineBytes, warnings, plan: engine.info.memoryPlan, ...engine.status() });
        });
      }
      return results;
    },
    { common: COMMON, variants, requests },
    { env: { ...onStandIn().env, ...env } },
  );

let budgets, short, long;
beforeAll(async () => {
  budgets = await tightBudgets(COMMON, onStandIn());
  [
    {
      answers: [short, long],
    },
  ] = await answer([{}], [SHORT, LONG]);
}, 240_000);

test('no split among the tiers changes a bit, packed or not, however the streams run', async () => {
  const variants = [budgets.raw, budgets.packed].flatMap((form) =>
    ['late', 'transfers first', 'shuffled'].map((order) => ({ ...form['disk+ram+vram, narrow'], gpu: { order } })),
  );
  for (const [at, { answers, plan, readBytes, warnings }] of (await answer(variants)).entries()) {
    expect(plan[0]).toMatch(/layers: \d in VRAM, \d in RAM, \d streamed from disk/);
    expect(plan[0].includes('packed')).toBe(variants[at].packSpine === 'on');
    expect([answers, warnings]).toEqual([[short], []]);
    expect(readBytes[0]).toBeGreaterThan(0);
  }
});

test('auto packs a spine that would stream, and leaves one that fits', async () => {
  const [tight, roomy] = await answer([{ ...budgets.raw['ram+vram, narrow'], packSpine: 'auto' }, {}]);
  expect([tight.plan[0], tight.answers]).toEqual([expect.stringContaining('packed BF16 spine'), [short]]);
  expect(roomy.plan[0]).toContain('; BF16 spine');
});

test('a long prompt evicts layers, and they return, within the memory that the device has', async () => {
  const { vramGb, ...options } = budgets.packed['vram, evicts'];
  // The stand-in needs none of the 50 MB that the plan leaves for a driver, but the loader's vectors take 4 MiB.
  const gpu = { memoryBytes: vramGb * 1e9, heldBytes: 50e6 - 2 ** 22 };
  const [{ answers, readBytes, plan }] = await answer([{ ...options, gpu }], [SHORT, LONG, SHORT]);
  expect(plan[0]).toContain('layers: 7 in VRAM;');
  expect(answers).toEqual([short, long, short]);
  expect(readBytes.map((bytes) => bytes > 0)).toEqual([false, true, false]);
});

test('streamed layers come from every drive’s share, and a damaged share is passed over', async () => {
  const checkpoint = await openCheckpoint(K3_ODD);
  const { plan: placement, folders } = await applyPlan(checkpoint, { count: 3 });
  const home = (process.env.DELTAFIN_HOME = scratchFolder());
  const stores = folders.map((folder) => ({ folder: storeFolderIn(folder), rate: 1e9 }));
  await layOutSpine(checkpoint, stores, { onWarning() {} });
  const options = { ...budgets.packed['disk+vram, narrow'], placement };
  const variants = [options, { ...options, ruins: shareFolderIn(stores[1].folder) }];
  const [sound, withoutShare] = await answer(variants, [SHORT], { DELTAFIN_HOME: home });
  expect([sound.answers, withoutShare.answers, sound.warnings]).toEqual([[short], [short], []]);
  for (const folder of folders) expect(sound.spineBytes[folder]).toBeGreaterThan(0);
  expect(withoutShare.warnings[0]).toMatch(/layers\.3\..*do not match their checksum/);
  expect(withoutShare.warnings.join()).not.toContain('released weights');
  expect(withoutShare.warnings[0]).toContain(folders[1]);
});

test('with no other copy, a streamed layer that is damaged is packed again from the released weights', async () => {
  const home = scratchFolder();
  const options = budgets.packed['disk+vram, narrow'];
  const [ruined, next] = await answer([{ ...options, ruins: home }, options], [SHORT], { DELTAFIN_HOME: home });
  for (const { answers, warnings } of [ruined, next]) {
    expect(answers).toEqual([short]);
    expect(warnings.join('\n')).toMatch(/is damaged or unreadable; mended it from the released weights/);
  }
  expect(ruined.warnings.join('\n')).toMatch(/model\.layers\.\d.*do not match their checksum/);
});

test('where no packed copy can be kept, resident layers are packed as they load', async () => {
  const home = join(scratchFolder(), 'a file');
  writeFileSync(home, '');
  const options = budgets.packed['disk+vram, narrow'];
  const variants = [{ packSpine: 'on' }, { ...options, ramGb: options.ramGb + 0.0016 }];
  const results = await answer(variants, [SHORT], { DELTAFIN_HOME: home });
  for (const { answers, plan, warnings } of results) {
    expect([answers, plan[0]]).toEqual([[short], expect.stringContaining('packed BF16 spine')]);
    expect(warnings.join('\n')).toContain('cannot keep a packed copy');
  }
  expect(results[1].readBytes[0]).toBeGreaterThan(0);
});

test('an integrated GPU has one budget, which holds its layers and its cache or streams them', async () => {
  const gpu = { integrated: true };
  const tight = (await tightBudgets(COMMON, onStandIn(gpu))).packed['disk+vram, narrow'];
  const [roomy, streamed] = await answer([
    { gpu, ramGb: 2, cacheGb: 1 },
    { gpu, ...tight },
  ]);
  expect(roomy.plan.slice(1)).toEqual([expect.stringMatching(/^RAM budget 2 GB: .*spine.*expert cache/)]);
  expect([roomy.counters.vramHits > 0, roomy.counters.ramHits]).toEqual([true, 0]);
  expect(streamed.readBytes[0]).toBeGreaterThan(0);
  expect([roomy.answers, streamed.answers]).toEqual([[short], [short]]);
});

const UNPINNED = expect.stringMatching(/^the system would not pin [\d.]+ [kM]B of RAM.*staged/);

test('RAM that cannot be pinned is staged, with one warning', async () => {
  const options = budgets.packed['disk+ram+vram, narrow'];
  const [{ answers, warnings }] = await answer([{ ...options, gpu: { pinLimitBytes: 100_000 } }]);
  expect([answers, warnings]).toEqual([[short], [UNPINNED]]);
});

testIf(hasCuda(), 'there is no CUDA device')('a real GPU stages what it cannot pin, with the same bits', async () => {
  const variants = [{ device: 'cuda', ...budgets.packed['disk+ram+vram, narrow'] }];
  const real = { NODE_OPTIONS: '' }; // Without the stand-in.
  const [pinned] = await answer(variants, [SHORT], real);
  const [staged] = await answer(variants, [SHORT], { ...real, DELTAFIN_PIN_LIMIT_MB: '1' });
  expect(pinned.plan[0]).toContain('in RAM');
  expect([staged.answers, staged.warnings, pinned.warnings]).toEqual([pinned.answers, [UNPINNED], []]);
});
