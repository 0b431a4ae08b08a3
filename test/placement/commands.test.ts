// The placement commands, as a user runs them.
import { cpSync, existsSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { readConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { until } from '../helpers/drives.js';
import { runInProcess } from '../helpers/placement-commands.js';
import { driveOf, fileWith, flipByte, makePlan, storeFile } from '../helpers/placement.js';
import { deltafin, K3_MINI, runJson, scratchFolder, startDeltafin } from '../helpers/product.js';

const geometry = expertGeometry(readConfig(K3_MINI));

async function placement(...args) {
  const { code, stdout, stderr } = await runInProcess(['placement', ...args]);
  if (code !== 0) throw new Error(stderr);
  return stdout;
}

test('plan needs only config.json and touches no drive; simulate reports on it, and keeps text as text', async () => {
  const [root, parent] = [scratchFolder(), scratchFolder()];
  cpSync(join(K3_MINI, 'config.json'), join(root, 'config.json'));
  const [fast, slow, file, report] = ['My SSD', '<script>', 'plan.json', 'report.html'].map((name) =>
    join(parent, name),
  );
  const trace = fileWith(JSON.stringify({ step: 0, layer: 1, ids: [...Array(32).keys()] }));
  const drives = ['--drive', `${fast},rate=20 MB/s,capacity=6MB`, '--drive', `${slow},rate=10MB/s,capacity=1.8 TiB`];
  const printed = await placement('plan', '--model-root', root, ...drives, '--trace', trace, '--out', file);
  expect(printed).toMatch(/My SSD +20 MB\/s +6 MB +[\d.]+ MB +\d\d\.\d%/);
  expect(printed).toMatch(/Predicted barrier time: [\d.]+ ms a layer.*\nPredicted speed: [\d.]+ tokens\/s/);
  expect([fast, slow].map(existsSync)).toEqual([false, false]);

  const json = JSON.parse(
    await placement('simulate', '--trace', trace, file, '--json', '--slow', '3', '--report', report),
  );
  expect(json).toMatchObject({ layers: 2, workload: 'trace', slowdown: { factor: 3, share: 0.05 } });
  expect(json.barrier_ratio).toBeCloseTo(json.mean_ms / ((1000 * 16 * geometry.expertBytes) / 30e6), 9);
  expect(json.barrier_ratio).toBeLessThan(json.ladder[1].round_robin.barrier_ratio);
  expect(json.ladder.map(({ drives: count, fits }) => [count, fits])).toEqual([
    [1, false],
    [2, true],
  ]);
  const html = readFileSync(report, 'utf8');
  expect([html.match(/<svg/g).length, html.includes('<script'), html.includes('&#60;script&#62;')]).toEqual([
    10,
    false,
    true,
  ]);
});

test.each([
  [['--drive', '/a,rate=1GB/s,capacity=6MB', '--survive', '1'], /^deltafin: 11.8 MB of room is lacking to keep .*\n$/],
  [['--drive', '/a,rate=7100'], /^deltafin: rate=7100 has no unit.*\n$/],
  [['--drive', '/a,rate=1GB/s,capacity=1TB', '--usage', 'nowhere.json'], /^deltafin: cannot read nowhere.json.*\n$/],
])('plan %j fails in one line and writes nothing', async (args, message) => {
  const file = join(scratchFolder(), 'plan.json');
  const { code, stderr } = await runInProcess(['placement', 'plan', ...args, '--out', file]);
  expect([code, stderr, existsSync(file)]).toEqual([1, expect.stringMatching(message), false]);
});

test('before any install the model is named, and Kimi K3 can be planned with no files, for any machine', async () => {
  const file = join(scratchFolder(), 'plan.json');
  const drive = ['--drive', `${scratchFolder()},rate=7.1GB/s,capacity=1.3TB`, '--out', file];
  expect(await placement('plan', ...drive)).toMatch(/^Model: k3-mini, .*not Kimi K3.*--model k3/);
  const machine = ['--ram-gb', '128', '--vram-gb', '96'];
  const printed = await placement('plan', '--model', 'k3', ...machine, ...drive);
  expect(printed).toMatch(
    /^Model: Kimi K3[^]*1.45 TB of experts, packed to about 1.27 TB[^]*96 GB of VRAM[^]*Decode: /,
  );
  const trace = fileWith(JSON.stringify({ step: 0, layer: 1, ids: [...Array(16).keys()] }));
  const json = JSON.parse(await placement('simulate', file, '--trace', trace, '--json', ...machine));
  expect(json).toMatchObject({ model: 'Kimi K3', prediction: { machine: { vram_bytes: 96e9, drives_rate: 7.1e9 } } });
  expect(json.floor_ms / ((1000 * 16 * 17_547_264) / 7.1e9)).toBeCloseTo(0.875, 2);
  await expect(placement('apply', file)).rejects.toThrow('download the model with "deltafin setup"');
  await expect(placement('plan', '--model', 'k3', '--model-root', K3_MINI, ...drive)).rejects.toThrow('another model');
});

test('plan does not overwrite a file that is no plan', async () => {
  const file = fileWith('{"precious": true}');
  await expect(placement('plan', '--drive', '/a,rate=1GB/s,capacity=1TB', '--out', file)).rejects.toThrow(
    'is not a plan',
  );
  expect(readFileSync(file, 'utf8')).toBe('{"precious": true}');
});

test('apply resumes after kill -9, run gives the same bits without the shards, and verify finds and mends damage', async () => {
  const drives = [0.7, 0.7, 0.7].map((share) => driveOf(geometry, share));
  const { file, folders } = await makePlan(K3_MINI, geometry, drives, { survive: 1, scale4: true });
  const sizeOf = (name) => statSync(storeFile(folders[0], name), { throwIfNoEntry: false })?.size ?? 0;
  const slowSource = scratchFolder();
  cpSync(K3_MINI, slowSource, { recursive: true });
  const first = startDeltafin(['placement', 'apply', file, '--from', `${slowSource},limit=200kB/s`]);
  await until(() => sizeOf('L1.index') > 5000);
  await expect(placement('apply', file)).rejects.toThrow(`process ${first.child.pid} is already writing there`);
  first.child.kill('SIGKILL');
  expect((await first.exited).signal).toBe('SIGKILL');
  expect(Number(/of (\d+) experts/.exec(await placement('apply', file))[1])).toBeLessThan(890);

  const ask = ['--model-root', K3_MINI, '--prompt', 'The capital of France is', '--max-new', '4', '--logprobs', '5'];
  const [plain, placed] = await Promise.all([runJson(ask), runJson([...ask, '--placement', file])]);
  expect([placed.top_logprobs[0].length, placed.top_logprobs]).toEqual([5, plain.top_logprobs]);
  expect(placed.stats.drives.filter(({ bytes }) => bytes > 0).map(({ path }) => path)).toEqual(folders);

  flipByte(storeFile(folders[1], 'L3.0.blocks'), 4321);
  const { code, stdout, stderr } = await deltafin(['placement', 'verify', file]);
  expect([code, stdout]).toEqual([1, expect.stringMatching(/Drive 2 has damage in expert \d+ of layer 3\./)]);
  expect(stderr).toContain(`damaged or missing on ${folders[1]}; restore them with --repair`);
  expect(await placement('verify', file, '--repair')).toContain('Repaired 1 expert');
  expect(await placement('verify', file)).toContain('Nothing is damaged or missing');
});
