import { spawnSync } from 'node:child_process';
import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { DOMParser } from 'linkedom';
import { deltafin, K3_MINI, K3_ODD, scratchFolder, startNode, testIf } from '../helpers/product.js';

const AWKWARD = `my "models" 100% $HOME <a>&`;

/** From a folder in which the model has an awkward, relative name. */
async function service(args, cwd = scratchFolder()) {
  symlinkSync(K3_MINI, join(cwd, AWKWARD));
  return { cwd, ...(await deltafin(['service', ...args], { cwd })) };
}

const testWithSystemd = testIf(!spawnSync('systemd-analyze', ['--version']).error, 'systemd is not installed');

testWithSystemd('the unit passes systemd-analyze, restarts, drains and may pin memory', async () => {
  const flags = ['--model-root', AWKWARD, '--state-dir', 'states', '--drive', 'a,rate=1GB/s', '--restore-reasoning'];
  const { cwd, code, stdout } = await service(['--format', 'systemd', ...flags]);
  expect(code).toBe(0);
  const root = `${cwd}/my \\"models\\" 100%% $$HOME <a>&`;
  expect(stdout).toContain(
    ` coordinate "--model-root=${root}" --state-dir=${cwd}/states --drive=${cwd}/a,rate=1GB/s --restore-reasoning\n`,
  );
  expect(stdout.split('\n')).toEqual(
    expect.arrayContaining(['Restart=on-failure', 'TimeoutStopSec=3600', 'LimitMEMLOCK=infinity']),
  );
  writeFileSync(join(cwd, 'deltafin.service'), stdout);
  const verified = spawnSync('systemd-analyze', ['verify', join(cwd, 'deltafin.service')], { encoding: 'utf8' });
  expect([verified.status, verified.stderr]).toEqual([0, expect.not.stringContaining('deltafin')]);
});

test('the plist’s command serves the named model from any folder, and stops cleanly', async () => {
  const { cwd, stdout } = await service([
    '--format',
    'launchd',
    '--model-root',
    AWKWARD,
    '--port',
    '0',
    '--threads',
    '1',
  ]);
  const plist = new DOMParser().parseFromString(stdout, 'text/xml');
  const [program, ...args] = [...plist.querySelectorAll('array string')].map(({ textContent }) => textContent);
  expect([program, args[2]]).toEqual([process.execPath, `--model-root=${join(cwd, AWKWARD)}`]);

  const { child, output, exited } = startNode(args, { env: { DELTAFIN_ROOT: K3_ODD } });
  child.stdout.on('data', () => output.stdout.includes('Listening') && !child.killed && child.kill('SIGTERM'));
  expect(await exited).toMatchObject({ code: 0, stdout: expect.stringContaining('Model: deltafin-k3-mini') });
});

test('the model may come from the config file', async () => {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, 'server.yaml'), `model-root: ${JSON.stringify(K3_ODD)}\napi-key: secret\n`);
  const { stdout } = await service(['--config', 'server.yaml'], cwd);
  expect(stdout).toContain(`--model-root=${K3_ODD}`);
  expect(stdout).toContain(`--config=${cwd}/server.yaml`);
  expect(stdout).not.toContain('secret');
});

test.each([
  [[], /no model is installed/],
  [['--model-root', 'absent'], /absent/],
  [['--model-root', AWKWARD, '--api-key', 'secret'], /private file/],
  [['--model-root', AWKWARD, '--model-name', 'a\nExecStartPre=/bin/false'], /control character/],
])('%j prints no service', async (args, cause) => {
  const { code, stdout, stderr } = await service(args);
  expect([code, stdout, stderr.split('\n').length]).toEqual([1, '', 2]);
  expect(stderr).toMatch(cause);
});
