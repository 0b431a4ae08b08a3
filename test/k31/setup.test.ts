// Installing Kimi K3.1 from a hub on loopback, alone and beside K3.
import { copyFileSync, mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { openCheckpoint } from '../../model/checkpoint.js';
import { writeBinFolder } from '../helpers/drives.js';
import { inSharedProduct } from '../helpers/engine.js';
import { K3_ODD } from '../helpers/product.js';
import { expectOneLine, inProcessUserOf, snapshotOf, startHub, succeeded } from '../helpers/setup.js';
import { answerAll, expectAnswer, k31OddAsReleased, requestOf, VECTORS } from './models.js';

const [K3, K31] = ['test/k3-odd', 'test/k31-odd'];
const vector = VECTORS.find(({ prompt_ids: ids }) => ids.length > 8);

let released;
beforeAll(async () => void (released = await k31OddAsReleased()));

async function newUser() {
  const hub = await startHub({}, { [K3]: K3_ODD, [K31]: released });
  return { hub, ...inProcessUserOf(hub) };
}

async function expectVector(options, env) {
  const input = { options: { device: 'cpu', ...options }, requests: [requestOf(vector)] };
  expectAnswer((await inSharedProduct(answerAll, input, { env }))[0], vector);
}

test('a dry run knows the release without a request, and offers no DSpark', async () => {
  const { hub, run } = await newUser();
  const { stdout } = await succeeded(run('setup', '--model', 'k3.1', '--dry-run', '--full', '--include-qwen'));
  expect(stdout).toContain('moonshotai/Kimi-K3.1-Pro at 80aff651: 96 shards, 1.56 TB (1,561,293,160,568 bytes)');
  expect(stdout).toContain('Qwen3 0.6B');
  expect(stdout).not.toContain('DSpark');
  expect(hub.requests).toEqual([]);
});

test.each([
  ['as shards', () => ['--full']],
  ['streamed', () => ['--stream']],
  ['on drives', (user) => user.drives],
])('it installs %s, passes its check, and is then the model that opens', async (_, flagsOf) => {
  const user = await newUser();
  const { stdout, stderr } = await succeeded(user.run('setup', '--model', 'k3.1', '--repo', K31, ...flagsOf(user)));
  expect(stdout).toMatch(/Try: deltafin chat\n$/);
  expect(stderr).not.toContain('DSpark');
  await succeeded(user.run('setup', '--check'));
  await expectVector({}, user.env);
});

test('beside K3 it has its own folder, K3 stays the default, and neither is installed over the other', async () => {
  const user = await newUser();
  const [k3Root, k31Root] = ['k3-odd', 'k31-odd'].map((name) => join(user.home, name));
  await succeeded(user.run('setup', '--repo', K3, ...user.drives));
  const before = snapshotOf(k3Root);
  expectOneLine(await user.run('setup', '--model', 'k3.1', '--model-root', k3Root), /holds Kimi K3, not Kimi K3.1 Pro/);
  expectOneLine(await user.run('setup', '--model', 'k3', '--repo', K31), /k31-odd holds Kimi K3.1 Pro, not Kimi K3;/);
  const ontoK3sDrives = await user.run('setup', '--repo', K31, '--model-root', user.root, ...user.drives);
  expectOneLine(ontoK3sDrives, /another model’s store/);

  const { stdout } = await succeeded(user.run('setup', '--model', 'k3.1', '--repo', K31, '--full'));
  expect(stdout).toContain(`Try: deltafin chat --model-root "${k31Root}"`);
  expect(JSON.parse(readFileSync(join(user.home, 'install.json'), 'utf8')).root).toBe(k3Root);
  expect(snapshotOf(k3Root)).toEqual(before);
  await expectVector({ modelRoot: k31Root }, user.env);
});

test('a folder with part of K3 in it is not written to', async () => {
  const user = await newUser();
  mkdirSync(user.root, { recursive: true });
  for (const name of ['config.json', 'model-00001-of-000008.safetensors'])
    copyFileSync(join(K3_ODD, name), join(user.root, name));
  const before = snapshotOf(user.root);
  expectOneLine(await user.run('setup', '--repo', K31, '--model-root', user.root), /holds Kimi K3, not Kimi K3.1 Pro/);
  expect(snapshotOf(user.root)).toEqual(before);
});

test('the expert folders that K3’s variables name are left out', async () => {
  const folder = writeBinFolder(await openCheckpoint(K3_ODD));
  const warnings = await inSharedProduct(
    async ({ input, withEngine }) => {
      const seen = [];
      await withEngine({ ...input, onWarning: (message) => seen.push(message) }, () => undefined);
      return seen;
    },
    { modelRoot: released, device: 'cpu' },
    { env: { K3_EXPERT_HOT_DIR: folder } },
  );
  expect(warnings).toEqual([expect.stringContaining(`leaving out ${folder}`)]);
});
