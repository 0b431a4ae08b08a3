// Each kind of install, from a hub on loopback. Kills and runs go through the built command.
import { existsSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { chunkBytesFor } from '../../setup/hub/transfer.js';
import { K3_MINI, K3_ODD } from '../helpers/product.js';
import {
  DSPARK_MINI,
  expectOneLine,
  expectVectors,
  flipByte,
  QWEN_MINI,
  SHARD_BYTES,
  SHARDS,
  snapshotOf,
  startHub,
  succeeded,
  inProcessUserOf,
} from '../helpers/setup.js';

const EXPERT_BYTES = 9792;
const EXPERTS = 8 * 112;
const SPINE_BYTES = SHARD_BYTES - EXPERTS * EXPERT_BYTES;
const CHUNK_BYTES = chunkBytesFor(SHARDS.map((name) => ({ name, bytes: statSync(join(K3_MINI, name)).size })));
const WORKERS = 4;
const DSPARK = { 'Inferact/Kimi-K3-DSpark': DSPARK_MINI };
const QWEN = { 'Qwen/Qwen3-0.6B-Base': QWEN_MINI, 'Qwen/Qwen3-1.7B-Base': QWEN_MINI };

test.each([
  ['full', 1, SHARD_BYTES],
  ['multi-drive', 2, SHARD_BYTES],
  ['stream', 3, SPINE_BYTES],
])('a %s install survives kills at random points, and loses one chunk a worker at most', async (kind, seed, total) => {
  let onBytes = () => undefined;
  const hub = await startHub({ signedUses: 7, onBytes: () => void onBytes() });
  const user = inProcessUserOf(hub);
  const flags = [
    ...{ full: ['--full'], stream: ['--stream'], 'multi-drive': user.drives }[kind],
    `--workers=${WORKERS}`,
  ];
  const killPoints = fc.sample(fc.noBias(fc.integer({ min: 1, max: total })), { seed, numRuns: 3 });
  for (const point of killPoints.sort((a, b) => a - b)) {
    const { child, exited } = user.start(...user.setupArgs, ...flags);
    onBytes = () => hub.sent.bytes >= point && child.kill('SIGKILL');
    expect((await exited).signal).toBe('SIGKILL');
  }
  onBytes = () => undefined;
  expectOneLine(await user.run('run', '--model-root', user.root, '--prompt', 'Hi'), /unfinished; resume it/);

  await user.setup(...flags);
  expect(hub.sent.bytes).toBeGreaterThanOrEqual(total);
  expect(hub.sent.bytes).toBeLessThanOrEqual(total + killPoints.length * WORKERS * CHUNK_BYTES);
  expect(snapshotOf(user.folder).filter((line) => /\.part/.test(line))).toEqual([]);
  const [, { stats }] = await expectVectors(user, [], 2);
  expect(stats.drives.filter(({ bytes }) => bytes > 0)).toHaveLength({ full: 1, 'multi-drive': 3, stream: 2 }[kind]);
  await succeeded(user.run('setup', '--check'));
});

test('a full install is the release’s own files and DSpark; running it again fetches nothing', async () => {
  const hub = await startHub({}, { ...DSPARK, ...QWEN });
  const user = inProcessUserOf(hub);
  const { stdout, stderr } = await user.setup();
  expect(stderr).toBe('');
  expect(stdout).toMatch(/10 shards[^]*free[^]*tokens\/s[^]*is ready/);
  for (const name of readdirSync(K3_MINI)) {
    expect(readFileSync(join(user.root, name)).equals(readFileSync(join(K3_MINI, name)))).toBe(true);
  }
  expect(existsSync(join(user.root, 'k3-draft-dspark/model.safetensors'))).toBe(true);
  expect(hub.sent.bytes).toBe(SHARD_BYTES);
  expect(hub.requests.filter(({ origin, path }) => origin === 'hub' && /model-0/.test(path))).toHaveLength(10);

  hub.requests.length = 0;
  await succeeded(user.run('setup'));
  expect(hub.requests).toEqual([]);

  expect((await user.run('setup-qwen', '--check')).code).toBe(1);
  await succeeded(user.run('setup-qwen'));
  expect(existsSync(join(user.root, 'k3-draft-qwen3-1.7b-base/tokenizer.json'))).toBe(true);
  await succeeded(user.run('setup-qwen', '--check'));
  expectOneLine(await user.run(...user.setupArgs, '--revision', 'other'), /holds test\/k3-mini at main/);
});

test('a drafter that is absent or made for another model does not fail the install', async () => {
  const user = inProcessUserOf(await startHub({}, { ...DSPARK, 'test/odd': K3_ODD }));
  const { stderr } = await user.setup('--repo', 'test/odd', '--include-qwen');
  expect(stderr).toMatch(/DSpark is not installed: .* made for another model/);
  expect(stderr).toMatch(/Qwen3 0.6B is not installed: .*no such repository/);
  expect(readdirSync(user.root).filter((name) => name.startsWith('k3-draft'))).toEqual([]);
  expectOneLine(await user.run('setup-qwen'), /no such repository/);
});

test('a multi-drive install writes each expert once, and --repair mends a damaged spine', async () => {
  const hub = await startHub();
  const user = inProcessUserOf(hub);
  await user.setup(...user.drives);
  expect(hub.sent.bytes).toBe(SHARD_BYTES);
  expect(readdirSync(user.root).sort()).toEqual([
    'deltafin-install.json',
    'deltafin-plan.json',
    'k3-meta',
    'k3-resident',
  ]);

  flipByte(join(user.root, 'k3-resident/tensors/language_model.model.layers.2.input_layernorm.weight'), 0);
  const before = snapshotOf(user.folder);
  const check = await user.run('setup', '--check');
  expect(check).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/error: model-00003.* does not match.*--repair/),
  });
  expect(snapshotOf(user.folder)).toEqual(before);
  await succeeded(user.run('setup', '--repair'));
  expect(hub.sent.bytes).toBe(SHARD_BYTES + statSync(join(K3_MINI, SHARDS[2])).size);
  await succeeded(user.run('setup', '--check'));

  rmSync(join(user.folder, 'drive 1'), { recursive: true });
  expect(await user.run('setup', '--check')).toMatchObject({ code: 1, stdout: expect.stringContaining('drive 1') });
});
