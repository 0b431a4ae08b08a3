import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { describeMachineReport } from '../../bench/machine-report/describe.js';
import { withoutPaths } from '../../bench/machine-report/redact.js';
import { packageRoot } from '../../support/package-root.js';
import { inSharedProduct, sharedDeltafin } from '../helpers/engine.js';
import { packageWith, packageWithFaultyGpu } from '../helpers/metal.js';
import { scratchFolder } from '../helpers/product.js';

const VERSION_1 = join(packageRoot, 'test/bench/machine-report-v1.json');

describe('doctor --report', () => {
  test('measures the device and each drive, and replaces its own older file with one that has no paths', async () => {
    const [copy, cwd, home] = [packageWith(), scratchFolder(), scratchFolder()];
    const drives = ['Jane Doe’s SSD', 'second'].map((name) => join(scratchFolder(), name));
    for (const drive of drives) mkdirSync(drive);
    copyFileSync(VERSION_1, join(cwd, 'deltafin-report.json'));
    const args = ['doctor', '--report', ...drives.flatMap((drive) => ['--drive', drive])];
    const { code, stdout } = await copy.deltafin(args, { cwd, env: { DELTAFIN_HOME: home } });
    expect(code).toBe(0);
    expect(stdout).toMatch(/gave all \d+ known answers[^]*Drive 2 reads [^]*bf16 12288×7168, 1 row/);

    const text = readFileSync(join(cwd, 'deltafin-report.json'), 'utf8');
    const rate = { alone: expect.any(Number), together: expect.any(Number) };
    const report = JSON.parse(text);
    expect(report).toMatchObject({ version: 1, ok: true, drives: { bytes_per_second: [rate, rate] } });
    expect(report.device.memory_bytes_per_second).toBeGreaterThan(0);
    expect(report.device.kernels.length).toBeGreaterThan(20);
    expect(report.device.stopped).toBeUndefined();
    expect(text).not.toMatch(/Jane|[ "]\/\w/);
    expect([cwd, home, ...drives].flatMap((folder) => readdirSync(folder))).toEqual(['deltafin-report.json']);
  }, 400_000);

  test('refuses another kind of file and a missing drive before it measures', async () => {
    const file = join(scratchFolder(), 'plan.json');
    writeFileSync(file, '{"version": 1}');
    for (const [args, message] of [
      [['--report', file], `${file} exists and is not a report of doctor`],
      [['--report', `${file}.new`, '--drive', file], `drive ${file} is not a folder`],
      [['--drive', '.'], '--drive needs --report'],
    ]) {
      const { code, stderr } = await sharedDeltafin(['doctor', ...args]);
      expect([code, stderr.split('\n')]).toEqual([1, [expect.stringContaining(message), '']]);
    }
    expect(readFileSync(file, 'utf8')).toBe('{"version": 1}');
  });

  test('keeps what was measured when the device crashes, and tells running out of time from a fault', async () => {
    const { stdout } = await packageWithFaultyGpu('crash').node(`
      import { faultsOf, measureDevice } from './dist/bench/machine-report/device.js';
      import { NATIVE_GPU } from './dist/gpu-worker/backend/select.js';
      const target = { name: NATIVE_GPU, ordinal: 0, instructionSet: '' };
      const runs = [await measureDevice(target, 'GPU', 100), await measureDevice(target, 'GPU', 0)];
      console.log(JSON.stringify(runs.map((run) => ({ ...run, faults: faultsOf(run) }))));`);
    expect(JSON.parse(stdout)).toMatchObject([
      {
        memory_bytes_per_second: expect.any(Number),
        faults: [expect.stringMatching(/^it crashed \(SIGKILL\) while timing "bf16/)],
      },
      { stopped: { reason: expect.stringMatching(/^it ran out of time/) }, faults: [] },
    ]);
  });

  test('each GPU’s link is measured, and one that fails is named', async () => {
    const { stdout } = await packageWithFaultyGpu('none').node(
      `import { measureGpus } from './dist/bench/machine-report/gpus.js';
      import { NATIVE_GPU as name } from './dist/gpu-worker/backend/select.js';
      const device = { description: 'Big', totalBytes: 24e9, freeBytes: 9e9 };
      const gpus = [0, 1].map((ordinal) => ({ target: { name, ordinal, instructionSet: '' }, device }));
      console.log(JSON.stringify(await measureGpus(gpus)));`,
      { CARDS: JSON.stringify([{ name: 'Big' }]) },
    );
    const gpus = JSON.parse(stdout);
    expect(gpus[0]).toMatchObject({ total_bytes: 24e9, free_bytes: 9e9, upload_bytes_per_second: expect.any(Number) });
    expect(describeMachineReport({ ...JSON.parse(readFileSync(VERSION_1, 'utf8')), gpus })).toMatch(
      /^\S+ \(Big\) takes uploads at [\d.]+ \wB\/s\.\nFAILED: \S+: it crashed .* while measuring its link$/m,
    );
  });

  test('a version 1 file holds all that is printed', () => {
    const text = describeMachineReport(JSON.parse(readFileSync(VERSION_1, 'utf8')));
    expect(text).toMatch(/Drive 1 reads [^]*Long launch "bf16 .*" passed[^]*After a pause[^]*1 of 2 conformance cases/);
    expect(text).toMatch(/^FAILED: attend 131072 keys, 32 rows: the GPU failed/m);
  });
});

test('a long launch fails when the device does, or leaves rows out', async () => {
  const results = await inSharedProduct(async ({ load }) => {
    const { openBackend } = await load('gpu-worker/backend/device.js');
    const { Rotation } = await load('bench/kernels/data.js');
    const { checkLongLaunch, longAttention, longProduct } = await load('bench/machine-report/long-launches.js');
    const backend = openBackend({ name: 'cpu', options: { threads: 1, ordinal: 0, instructionSet: '' } });
    const pattern = new Uint8Array(Uint16Array.from({ length: 1024 }, (_, at) => 0x3d80 + (at % 251)).buffer);
    const data = { inputs: new Rotation(backend, 1 << 20, pattern), outputs: new Rotation(backend, 1 << 20, pattern) };
    const check = (launch) => checkLongLaunch(backend, data, launch).failure ?? 'passed';
    const results = [check(longProduct(20, 48, 64)), check(longAttention(3, 2, 40))];
    const matmul = backend.matmul.bind(backend);
    const replace = (value) => Object.defineProperty(backend, 'matmul', { value, configurable: true });
    replace((out, ...rest) => out.rows === 1 && matmul(out, ...rest));
    results.push(check(longProduct(20, 48, 64)));
    replace(() => {
      throw new Error('the GPU failed: Impacting Interactivity');
    });
    results.push(check(longProduct(20, 48, 64)));
    backend.close();
    return results;
  });
  expect(results).toEqual([
    'passed',
    'passed',
    'the last row differs from the same row computed alone',
    'the GPU failed: Impacting Interactivity',
  ]);
});

test.each([
  [
    "cannot measure drive /Volumes/Jane Doe (EACCES: open '/Volumes/Jane Doe/.probe')",
    "cannot measure drive <drive 1> (EACCES: open '<drive 1>')",
  ],
  [`at file://${packageRoot}/dist/cli/main.js:3:1`, 'at <deltafin>/dist/cli/main.js:3:1'],
  [`dlopen(${homedir()}/secret/x.node)`, 'dlopen(<home>)'],
  ["open '/mnt/Jane Doe/model' or /mnt/jane/x (file:///opt/jane/y.js)", "open '<path>' or <path> (<path>)"],
  ['7 GB/s, [3, 0, 1] / 2, docs/platforms.md', '7 GB/s, [3, 0, 1] / 2, docs/platforms.md'],
])('paths are taken out of %j', (text, wanted) => {
  expect(withoutPaths({ details: [text] }, ['/Volumes/Jane Doe'])).toEqual({ details: [wanted] });
});
