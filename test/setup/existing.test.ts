// Models that are already on the machine: which one a command finds, and that it is used in place.
import { createHash } from 'node:crypto';
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { packageRoot } from '../../support/package-root.js';
import { PartFile } from '../../setup/hub/part-file.js';
import { resolveInstall } from '../../setup/open/resolve.js';
import { writeBinFolder } from '../helpers/drives.js';
import { K3_MINI, scratchFolder } from '../helpers/product.js';
import {
  DSPARK_MINI,
  expectOneLine,
  expectVectors,
  flipByte,
  MINI_REPO,
  SHARDS,
  snapshotOf,
  startHub,
  succeeded,
  inProcessUserOf,
  writeUpstreamInstall,
} from '../helpers/setup.js';

const FIXTURE = join(packageRoot, 'test/fixtures/install-v1');

function writeCacheSnapshot(hfHome, repo) {
  const entry = join(hfHome, 'hub', `models--${repo.replace('/', '--')}`);
  const snapshot = join(entry, 'snapshots', 'a'.repeat(40));
  for (const folder of [snapshot, join(entry, 'blobs')]) mkdirSync(folder, { recursive: true });
  for (const name of readdirSync(K3_MINI)) {
    const bytes = readFileSync(join(K3_MINI, name));
    const hash = createHash('sha256').update(bytes).digest('hex');
    writeFileSync(join(entry, 'blobs', hash), bytes);
    symlinkSync(`../../blobs/${hash}`, join(snapshot, name));
  }
  return snapshot;
}

function resolveWith(env, options = {}) {
  const saved = process.env;
  process.env = { DELTAFIN_HOME: scratchFolder(), HF_HOME: scratchFolder(), ...env };
  try {
    return resolveInstall(options);
  } finally {
    process.env = saved;
  }
}

test('the flag outranks the variable, the record, the hub’s cache and the bundled model, in that order', () => {
  const [DELTAFIN_HOME, HF_HOME, recorded] = [scratchFolder(), scratchFolder(), scratchFolder()];
  const snapshot = writeCacheSnapshot(HF_HOME, 'moonshotai/Kimi-K3');
  writeFileSync(join(DELTAFIN_HOME, 'install.json'), `\ufeff${JSON.stringify({ version: 1, root: recorded })}\r\n`);
  const all = { DELTAFIN_ROOT: '/named', DELTAFIN_HOME, HF_HOME };
  expect(resolveWith(all, { modelRoot: '/flag' }).root).toBe('/flag');
  expect(resolveWith(all).root).toBe('/named');
  expect(resolveWith({ DELTAFIN_HOME, HF_HOME }).root).toBe(recorded);
  expect(resolveWith({ HF_HOME })).toEqual({ root: snapshot, isDefaultMiniature: false });
  rmSync(join(snapshot, SHARDS[4]));
  expect(resolveWith({ HF_HOME })).toEqual({ root: K3_MINI, isDefaultMiniature: true });
});

test('version 1 of the record, the manifest and the journal still open', () => {
  expect(() => resolveWith({ DELTAFIN_HOME: FIXTURE })).toThrow('the installed model at /models/Kimi-K3 is gone');
  expect(resolveWith({}, { modelRoot: FIXTURE }).placement).toBe(join(FIXTURE, 'deltafin-plan.json'));
  expect(resolveWith({}, { modelRoot: FIXTURE, placement: 'mine.json' }).placement).toBe('mine.json');
  const copy = scratchFolder();
  cpSync(FIXTURE, copy, { recursive: true });
  expect(new PartFile(join(copy, 'weights'), 10).begin(4, false)).toEqual([{ offset: 4, bytes: 4 }]);
});

test('the fork’s install runs in place from its own folder, and setup adopts it without a write', async () => {
  const { root, checkpoint } = await writeUpstreamInstall((_, expert) => expert % 3 > 0);
  const hub = await startHub({}, { 'Inferact/Kimi-K3-DSpark': DSPARK_MINI });
  const user = inProcessUserOf(hub, {
    K3_EXPERT_DIR_B: writeBinFolder(checkpoint, (_, expert) => expert % 3 < 2),
    K3_EXPERT_DIR_C: writeBinFolder(checkpoint, (layer) => layer === 1),
    K3_EXPERT_HOT_DIR: writeBinFolder(checkpoint, (_, expert) => expert < 9),
  });
  const before = snapshotOf(root);
  const [{ stats }] = await expectVectors({ ...user, cwd: root }, [], 2);
  expect(stats.drives).toHaveLength(4);
  expect((await user.setup('--model-root', root)).stdout).toContain('used as it is');
  expect(readdirSync(user.home)).toEqual(expect.arrayContaining(['install.json', 'k3-draft-dspark']));
  await succeeded(user.run('setup', '--check'));
  expect(hub.sent.bytes).toBe(0);
  expect(snapshotOf(root)).toEqual(before);
});

test('an upstream install that lacks experts is completed with those alone', async () => {
  const { root } = await writeUpstreamInstall((layer) => layer !== 5);
  const hub = await startHub();
  const user = inProcessUserOf(hub, { DELTAFIN_ROOT: root });
  expect(await user.run('setup', '--check')).toMatchObject({ code: 1, stdout: expect.stringContaining('784 of 896') });
  await succeeded(user.run('setup', '--repo', MINI_REPO));
  const headers = SHARDS.map((name) => 8 + readFileSync(join(K3_MINI, name)).readUInt32LE());
  expect(hub.sent.bytes).toBe(headers.reduce((total, bytes) => total + bytes, 112 * 9792));
  await expectVectors(user);
});

test('a snapshot in the hub’s cache runs in place, is checked by its blobs’ names, and feeds other installs', async () => {
  const hub = await startHub();
  const user = inProcessUserOf(hub);
  const snapshot = writeCacheSnapshot(user.env.HF_HOME, 'moonshotai/Kimi-K3');
  await expectVectors(user);
  expect((await succeeded(user.run('setup'))).stdout).toContain('used as it is');
  await succeeded(user.run('setup', '--check'));
  expectOneLine(await user.run('setup', '--repair'), /belongs to the Hugging Face cache/);
  flipByte(join(snapshot, SHARDS[3]), -1);
  expect((await user.run('setup', '--check')).stdout).toMatch(/error: model-00004/);

  rmSync(join(writeCacheSnapshot(user.env.HF_HOME, MINI_REPO), SHARDS[0]));
  await user.setup(...user.drives);
  expect(hub.sent.bytes).toBe(0);
});
