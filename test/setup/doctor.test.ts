import { readdirSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { checkDrives } from '../../setup/doctor/drives.js';
import { checkFit } from '../../setup/doctor/memory.js';
import { checkModel } from '../../setup/doctor/model.js';
import { K3_CONFIG } from '../../setup/releases/kimi-k3.js';
import { cpuInstructionSets } from '../../gpu-worker/backend/select.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { loadPlan, savePlan } from '../../placement/planner/plan-file.js';
import { applyPlan, dataFilesOf, serveFolder } from '../helpers/drives.js';
import { copyModel } from '../helpers/engine.js';
import { GPU, packageWith, packageWithFaultyGpu } from '../helpers/metal.js';
import { K3_MINI, K3_ODD, scratchFolder, testIf } from '../helpers/product.js';
import { flipByte, SHARDS, snapshotOf, startHub, userOf } from '../helpers/setup.js';

const withoutGpu = packageWith();
const doctor = (args, env = {}) => withoutGpu.deltafin(['doctor', '--json', ...args], { env });

function sorted(findings) {
  expect(findings.filter(({ status, fix }) => status !== 'ok' && !fix)).toEqual([]);
  return {
    errors: findings.filter(({ status }) => status === 'error'),
    messages: (name) => findings.filter(({ check }) => check === name).map(({ message }) => message),
  };
}

/** Also checks what holds for every report. */
function reportOf({ code, stdout, stderr }) {
  expect(stderr).toBe('');
  const report = JSON.parse(stdout);
  const { errors, messages } = sorted(report.findings);
  expect([code, report.ok]).toEqual(errors.length === 0 ? [0, true] : [1, false]);
  return { ...report, errors, messages };
}

/** Skips the backends' checks, which take most of a doctor's time. */
const modelFindings = async (options) => sorted(await checkModel(options));

describe('the runtime', () => {
  test('a bare install is sound, and doctor writes nothing', async () => {
    const home = scratchFolder();
    const before = snapshotOf(join(withoutGpu.root, 'build'));
    const { errors, messages, system } = reportOf(await doctor([], { DELTAFIN_HOME: home }));
    expect(errors).toEqual([]);
    expect(system.node).toBe(process.versions.node);
    for (const set of cpuInstructionSets()) {
      expect(messages('backends')).toContainEqual(expect.stringMatching(`^CPU \\(${set}, .* known answers$`));
    }
    expect(messages('memory')).toContain('the whole spine fits in memory');
    expect(messages('model')).toContain('only the bundled k3-mini is installed');
    expect(messages('drives')).toEqual([expect.stringMatching(/k3-mini (takes|refuses) direct reads/)]);
    expect(readdirSync(home)).toEqual([]);
    expect(snapshotOf(join(withoutGpu.root, 'build'))).toEqual(before);
  });

  test('--runtime-only leaves a missing model alone, and a bad DELTAFIN_CPU_ISA is found', async () => {
    const env = { DELTAFIN_ROOT: join(scratchFolder(), 'absent'), DELTAFIN_CPU_ISA: 'mmx' };
    const { errors, messages } = reportOf(await doctor(['--runtime-only'], env));
    expect([...messages('model'), ...messages('drives')]).toEqual([]);
    expect(errors).toMatchObject([{ message: expect.stringContaining('"mmx"'), fix: 'unset DELTAFIN_CPU_ISA' }]);
  });

  test('missing and damaged addons are reported, and not rebuilt', async () => {
    const copy = packageWith();
    rmSync(join(copy.root, 'build/io.node'));
    writeFileSync(join(copy.root, 'build/cpu.node'), 'not a library');
    const fault = { check: 'addons', fix: expect.stringContaining('npm run build') };
    expect(reportOf(await copy.deltafin(['doctor', '--json'])).errors).toMatchObject([fault, fault]);
    expect(readdirSync(join(copy.root, 'build'))).toEqual(['cpu.node']);
  });

  test('a GPU’s wrong answers are listed with the fix', async () => {
    const { code, stdout } = await packageWithFaultyGpu('wrong sums').deltafin(['doctor', '--runtime-only']);
    expect(code).toBe(1);
    expect(stdout).toMatch(
      /^error +backends +\w+: Test GPU 0 got \d+ of \d+ known answers wrong\n +rmsNorm.* should be /m,
    );
    expect(stdout).toMatch(/^ +fix: use --device cpu/m);
    expect(stdout).toMatch(/\n1 error, 0 warnings\n$/);
  });

  testIf(GPU === 'cuda', 'CUDA needs Linux')('each GPU is checked and named, with what auto makes of it', async () => {
    const cards = [
      { name: 'Big' },
      { name: 'Big', fault: 'crash' },
      { name: 'Big', freeBytes: 9e9 },
      { name: 'Other' },
    ];
    const run = await packageWithFaultyGpu('none').deltafin(['doctor', '--json'], { CARDS: JSON.stringify(cards) });
    const { errors, messages, findings } = reportOf(run);
    expect(errors).toEqual([]);
    expect(messages('backends').slice(0, 5)).toEqual(
      [
        /^cuda:0: Big gave all/,
        /^cuda:1 is unused: it crashed/,
        /^cuda:2: Big gave all/,
        /^cuda:3: Other gave all/,
        /^--device auto leaves out cuda:3, .* --device cuda:0,cuda:3 takes both$/,
      ].map(expect.stringMatching),
    );
    expect(messages('memory')).toContain('cuda:2: Big can use 9 GB of its 24 GB');
    expect(findings.flatMap(({ details }) => details)).toContain(
      '--device auto leaves out cuda:2, which would not make this model faster',
    );
  });

  test('the memory plan of Kimi K3 takes a second card, and names both', () => {
    const card = { description: 'Big', sharesHostMemory: false, maxBufferBytes: 2 ** 40, freeBytes: 48e9 };
    const host = { total: 128e9, available: 128e9, limitedByCgroup: false, resident: 0 };
    const cards = ['cuda:0', 'cuda:1'].map((name) => ({ ...card, card: name }));
    const { status, details } = checkFit({ config: K3_CONFIG }, host, cards);
    expect([status, details.join('\n')]).toEqual(['ok', expect.stringMatching(/cuda:0.*Big[^]*cuda:1.*Big/)]);
  });

  test('too little memory is an error that says how much is needed', async () => {
    const device = { description: 'CPU', sharesHostMemory: true, maxBufferBytes: 2 ** 40, freeBytes: 0 };
    const host = { total: 64e9, available: 1e8, limitedByCgroup: true, resident: 0 };
    expect(checkFit(await openCheckpoint(K3_ODD), host, [device])).toMatchObject({
      status: 'error',
      message: expect.stringMatching(/needs .* MB of RAM .* the container’s limit/),
    });
  });
});

describe('the model', () => {
  test('a shard that is cut short is named', async () => {
    const root = copyModel(K3_MINI);
    truncateSync(join(root, SHARDS[3]), statSync(join(root, SHARDS[3])).size - 1);
    const { errors } = await modelFindings({ modelRoot: root });
    expect(errors).toMatchObject([{ check: 'model', message: expect.stringContaining(SHARDS[3]) }]);
  });

  test('--deep finds one wrong byte in an install, with the hub gone', async () => {
    const hub = await startHub();
    const user = userOf(hub);
    await user.setup('--full');
    await hub.close();
    flipByte(join(user.root, SHARDS[4]), -100);
    const before = snapshotOf(user.folder);
    const { errors } = reportOf(await doctor(['--deep'], user.env));
    expect(errors).toMatchObject([
      { message: expect.stringContaining(SHARDS[4]), fix: expect.stringContaining('--repair') },
    ]);
    expect(snapshotOf(user.folder)).toEqual(before);
  });
});

describe('the drives', () => {
  test('each is read; damage, and then a lost drive, are found', async () => {
    const { plan, folders } = await applyPlan(await openCheckpoint(K3_ODD), { count: 2 });
    const args = ['--model-root', K3_ODD, '--placement', plan];
    flipByte(dataFilesOf(folders[1])[0], 10);
    const damaged = reportOf(await doctor([...args, '--deep']));
    for (const folder of folders)
      expect(damaged.messages('drives')).toContainEqual(expect.stringMatching(`${folder} .* direct reads`));
    expect(damaged.errors).toMatchObject([{ message: `${folders[1]} has damaged or missing blocks` }]);

    rmSync(folders[0], { recursive: true });
    expect((await modelFindings({ modelRoot: K3_ODD, placement: plan })).errors).toContainEqual(
      expect.objectContaining({ check: 'drives', message: `drive ${folders[0]} does not exist` }),
    );
  });

  test('one at a URL is not contacted', async () => {
    const { plan } = await applyPlan(await openCheckpoint(K3_ODD), { count: 2 });
    const requests = [];
    const { url } = await serveFolder(K3_ODD, (request) => void requests.push(request.url));
    const local = loadPlan(plan);
    await savePlan(plan, { ...local, drives: [local.drives[0], { ...local.drives[1], kind: 'copy', location: url }] });
    const { messages } = await modelFindings({ modelRoot: K3_ODD, placement: plan, deep: true });
    expect(messages('drives')).toContain(`${url} was not contacted`);
    expect(requests).toEqual([]);
  });

  testIf(process.platform === 'linux', 'needs /proc')('a file system without direct I/O is a warning', async () => {
    const checkpoint = await openCheckpoint(K3_ODD);
    const spine = new Map([['tensor', { file: '/proc/version', offset: 0 }]]);
    const [finding] = await checkDrives(
      { ...checkpoint, root: '/proc', spine, locateExpert: () => undefined },
      undefined,
    );
    expect(finding).toMatchObject({ status: 'warning', message: expect.stringContaining('refuses direct reads') });
  });
});
