import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { Command } from 'commander';
import fc from 'fast-check';
import { addEngineFlags } from '../../../cli/common/engine-flags.js';
import { applyConfigFile } from '../../../cli/coordinate/config-flags.js';
import { deviceName, parseDevices } from '../../../gpu-worker/backend/device-names.js';
import { cpuInstructionSets } from '../../../gpu-worker/backend/select.js';
import { UserError } from '../../../support/errors.js';
import { packageRoot } from '../../../support/package-root.js';
import { GPU, packageWith, packageWithFaultyGpu } from '../../helpers/metal.js';
import { deltafin, K3_ODD, scratchFolder, testIf } from '../../helpers/product.js';

const RUN = ['run', '--model-root', K3_ODD, '--prompt-ids', '101', '--max-new', '2'];

async function select(copy, device, env = {}) {
  const source = `
    import { selectBackend } from './dist/gpu-worker/backend/select.js';
    const warnings = [];
    const choice = await selectBackend({ device: '${device}', onWarning: (line) => warnings.push(line) }).catch(
      (error) => ({ error: error.name + ': ' + error.message }),
    );
    console.log(JSON.stringify({ ...choice, warnings }));`;
  const result = await copy.node(source, env);
  expect(result).toMatchObject({ code: 0, stderr: '' });
  return JSON.parse(result.stdout);
}

const passesIn = (home) => JSON.parse(readFileSync(join(home, 'checked-backends.json'), 'utf8')).passes;

describe('with no GPU addon', () => {
  const copy = packageWith();

  test('auto takes the CPU and says why, and cpu says nothing', async () => {
    const warnings = [expect.stringMatching(/^running on the CPU: the \w+ backend is not built/)];
    expect(await select(copy, 'auto')).toMatchObject({ name: 'cpu', warnings });
    expect(await select(copy, 'cpu')).toMatchObject({ name: 'cpu', warnings: [] });
  });

  test.each(['cuda', 'cuda:1', 'metal'])('--device %s is one line and a failure', async (device) => {
    const { code, stdout, stderr } = await copy.deltafin([...RUN, '--device', device]);
    expect([code, stdout]).toEqual([1, '']);
    expect(stderr).toMatch(new RegExp(`^deltafin: cannot use --device ${device}: .* not built.*\n$`));
  });
});

describe('the check of a new GPU', () => {
  test('a pass is remembered for that build and that card only', async () => {
    const copy = packageWithFaultyGpu('none');
    copyFileSync(join(packageRoot, 'test/fixtures/checked-backends-v1.json'), join(copy.home, 'checked-backends.json'));
    const devices = () => passesIn(copy.home).map(({ device }) => device);
    expect(await select(copy, 'auto')).toMatchObject({ name: GPU, warnings: [] });
    expect(devices()).toEqual(['Example GPU', 'Test GPU 0']);

    // Were the cases run again, this would crash them.
    expect(await select(copy, 'auto', { FAULT_TODAY: 'crash' })).toMatchObject({ name: GPU });
    expect(await select(copy, 'auto', { FAULT_TODAY: 'no device' })).toMatchObject({
      name: 'cpu',
      warnings: ['running on the CPU: no GPU was found'],
    });
    expect(await select(copy, 'auto', { FAULT_TODAY: 'another card' })).toMatchObject({ name: GPU });
    expect(devices()).toEqual(['Example GPU', 'Test GPU 0', 'Another GPU']);

    copy.rebuild('crash');
    expect(await select(copy, 'auto')).toMatchObject({ name: 'cpu' });
  });

  testIf(GPU === 'cuda', 'CUDA needs Linux')('cuda:N checks that card, and replaces a torn record', async () => {
    const copy = packageWithFaultyGpu('none');
    writeFileSync(join(copy.home, 'checked-backends.json'), '{"version": 1, "pas');
    expect(await select(copy, 'cuda:2')).toMatchObject({ name: 'cuda', options: { ordinal: 2 } });
    expect(passesIn(copy.home)).toMatchObject([{ backend: 'cuda', device: 'Test GPU 2' }]);
  });

  test('a home that cannot be written is harmless', async () => {
    const file = join(scratchFolder(), 'file');
    writeFileSync(file, '');
    const choice = await select(packageWithFaultyGpu('none'), 'auto', { DELTAFIN_HOME: join(file, 'home') });
    expect(choice).toMatchObject({ name: GPU, warnings: [] });
  });

  test.each([
    ['no device', /no GPU was found/],
    ['compiler error', /the shaders did not compile: line 3: unknown name(\)|$)/],
    ['wrong sums', /failed its check \(Test GPU 0 got \d+ of \d+ known answers wrong\)/],
    ['crash', /failed its check \(it crashed \(SIGKILL\) while running "matmul/],
  ])('%s: auto falls back, and naming the device is an error', async (fault, reason) => {
    const copy = packageWithFaultyGpu(fault);
    expect(await select(copy, 'auto')).toMatchObject({ name: 'cpu', warnings: [expect.stringMatching(reason)] });
    const { error } = await select(copy, GPU);
    expect(error).toMatch(new RegExp(`^UserError: cannot use --device ${GPU}: [^\n]*$`));
    expect(error).toMatch(reason);
    expect(readdirSync(copy.home)).toEqual([]);
  });

  test('a hang ends the check, and lets the process exit', async () => {
    const { code, stdout } = await packageWithFaultyGpu('hang').node(`
      import { probeBackend } from './dist/gpu-worker/backend/probe/probe.js';
      console.log((await probeBackend({ name: '${GPU}', ordinal: 0, instructionSet: '' }, 2)).reason);`);
    expect(code).toBe(0);
    expect(stdout).toMatch(/^it hung for 2 s while /);
  });

  test('run still answers when the addon is not even a library', async () => {
    const copy = packageWith({ [GPU]: join(packageRoot, 'LICENSE') });
    const { code, stdout, stderr } = await copy.deltafin([...RUN, '--json']);
    expect(code).toBe(0);
    expect(JSON.parse(stdout).ids).toEqual([57, 110]);
    expect(stderr).toContain('deltafin: running on the CPU: ');
  });
});

describe('a list of devices', () => {
  const names = (text) => parseDevices(text).map(deviceName).join(' ');

  test('is read in any letter case and with spaces, and may name a GPU twice', () => {
    expect([' CUDA:1 , cuda:00', 'cuda,cuda', ' Auto', 'mps'].map(names)).toEqual([
      'cuda:1 cuda:0',
      'cuda:0 cuda:0',
      '',
      'metal',
    ]);
  });

  test.each([
    ['cuda:0,cpu', /cannot mix cuda and cpu/],
    ['cuda:0,auto', /cannot hold auto/],
    ['metal,metal', /a Mac has one GPU/],
    ['cuda:0,', /name is empty/],
    ['', /name is empty/],
    ['cuda:0,1', /no device "1"; name that GPU as cuda:1/],
    ['cuda:0 cuda:1', /no device "cuda:0 cuda:1"; .* with commas/],
    ['cuda:-1', /no device "cuda:-1"/],
    [Array(9).fill('cuda:0').join(), /at most 8/],
    [`cuda\n${'x'.repeat(1e6)}`, /^there is no device "cuda\\nx{35}…"/],
  ])('is refused with its cause (%#)', (text, cause) => {
    expect(() => parseDevices(text)).toThrow(cause);
  });

  test('is taken by the flag and by the config file, there also as a YAML list', () => {
    const file = join(scratchFolder(), 'server.yaml');
    const deviceIn = (value) => {
      const command = addEngineFlags(new Command());
      writeFileSync(file, `device: ${value}`);
      applyConfigFile(command, file);
      return command.opts().device;
    };
    expect(['CUDA:1, cuda', '[cuda:1, cuda:0]', '\n- cuda:1\n- cuda:0', 'Cuda'].map(deviceIn)).toEqual([
      ...Array(3).fill('cuda:1,cuda:0'),
      'cuda',
    ]);
    expect(() => deviceIn('[cuda:0, cpu]')).toThrow(/line 1: device: A list of devices cannot mix cuda and cpu\.$/);
  });

  test('of any text reads back the same, or is refused in one line', () => {
    const unit = fc.constantFrom('cuda', 'cuda:1', 'CPU', 'auto', 'metal', ',', ',', ':', '0', ' ', '\n');
    const holds = (text) => {
      try {
        return names(names(text).replaceAll(' ', ',') || 'auto') === names(text);
      } catch (error) {
        return error instanceof UserError && !error.message.includes('\n');
      }
    };
    fc.assert(fc.property(fc.string({ unit, maxLength: 7 }), holds), { seed: 17, numRuns: 500 });
  });

  testIf(GPU === 'cuda', 'CUDA needs Linux')('has each card checked, and auto takes like cards that help', async () => {
    const cards = [
      { name: 'Big' },
      { name: 'Other', architecture: 'sm_86' },
      { name: 'Big', totalBytes: 1e9 },
      { name: 'Big', fault: 'crash' },
      { name: 'Big', freeBytes: 10e9 },
    ];
    const copy = packageWithFaultyGpu('none');
    const { stdout, stderr } = await copy.node(
      `import { selectDevices } from './dist/gpu-worker/backend/select.js';
      const results = [];
      const autos = [['auto'], ['auto', 20e9], ['auto', 2e9]];
      for (const [device, least] of [...autos, ['cuda:4,cuda:0,cuda:4'], ['cuda:0,cuda:1'], ['cuda:0,cuda:7']]) {
        const helps = least && ((taken, another) => another.freeBytes > least);
        const warnings = [];
        const chosen = await selectDevices({ device, helps, onWarning: (line) => warnings.push(line) }).then(
          (choices) => choices.map(({ options }) => options.ordinal),
          (error) => error.message,
        );
        results.push([chosen, ...warnings]);
      }
      console.log(JSON.stringify(results));`,
      { CARDS: JSON.stringify(cards) },
    );
    expect(stderr).toBe('');
    const crashed = expect.stringMatching(/^running without cuda:3: cuda failed its check \(it crashed/);
    expect(JSON.parse(stdout)).toEqual([
      [[0]],
      [[0], crashed],
      [[0, 4], crashed],
      [[4, 0, 4]],
      [[0, 1], expect.stringMatching(/^Big and Other differ in architecture/)],
      ['cannot use --device cuda:0,cuda:7: cuda:7: there is no NVIDIA GPU 7; this machine has 5'],
    ]);
    // Card 2 could not have helped, so it was never opened.
    expect(passesIn(copy.home).map(({ device }) => device)).toEqual(['Big', 'Big', 'Other']);

    // The engine asks its memory plan. With 62 MB, one card cannot hold the miniature's spine.
    const CARDS = JSON.stringify(['Big', 'Other', 'Other', 'Other', 'Big'].map((name) => ({ name })));
    const ask = ['--prompt', 'The capital of France is', '--max-new', '2', '--context', '64', '--pack-spine', 'off'];
    expect(await copy.deltafin(['run', ...ask, '--vram-gb', '0.062'], { CARDS })).toMatchObject({
      stdout: expect.stringContaining('Paris'),
      stderr: expect.stringMatching(/\(cuda:0\), Big[^]*\(cuda:4\), Big/),
    });
  });
});

describe('DELTAFIN_CPU_ISA', () => {
  test.each(cpuInstructionSets())('%s is used, in any letter case', async (set) => {
    const env = { DELTAFIN_CPU_ISA: ` ${set.toUpperCase()}` };
    const { stderr } = await deltafin([...RUN, '--device', 'cpu', '--stats'], { env });
    expect(stderr).toContain(`CPU (${set}, `);
  });

  test.each([process.arch === 'arm64' ? 'avx2' : 'neon', 'sse9'])('%s is refused', async (set) => {
    const { code, stderr } = await deltafin(RUN, { env: { DELTAFIN_CPU_ISA: set } });
    expect(code).toBe(1);
    expect(stderr).toMatch(
      new RegExp(`^deltafin: DELTAFIN_CPU_ISA is "${set}", but this machine runs only .*portable.*\n$`),
    );
  });
});
