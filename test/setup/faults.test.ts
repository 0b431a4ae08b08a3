// What a download must live through, and what it must refuse.
import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { encodeSafetensorsHeader } from '../../model/safetensors.js';
import { K3_MINI, scratchFolder, testIf } from '../helpers/product.js';
import {
  expectOneLine,
  expectVectors,
  inProcessUserOf,
  SHARD_BYTES,
  SHARDS,
  startHub,
  succeeded,
} from '../helpers/setup.js';

const statuses = (hub) => hub.requests.map(({ response }) => response.statusCode);
const verifiedIn = ({ root }) => JSON.parse(readFileSync(join(root, 'deltafin-install.json'), 'utf8')).verified;

test('dropped connections and expired URLs are resumed', async () => {
  let runs = 0;
  const hub = await startHub({ signedUses: 3, onBytes: () => ++runs % 23 === 0 });
  const user = inProcessUserOf(hub);
  await user.setup();
  expect(statuses(hub)).toContain(403);
  expect(verifiedIn(user)).toEqual(expect.arrayContaining(SHARDS));
  expect(hub.sent.bytes).toBeLessThan(SHARD_BYTES + (runs / 23) * 2 ** 17);
});

test('it waits for the rate limit rather than run into it, and outlasts a 429', async () => {
  const hub = await startHub({ quota: 0 });
  const user = inProcessUserOf(hub);
  const installed = user.setup('--workers', '1');
  while (!statuses(hub).includes(429)) await new Promise((resolve) => setTimeout(resolve, 10));
  hub.behaviour.quota = 12;
  await installed;
  expect(statuses(hub).filter((status) => status === 429).length).toBeLessThanOrEqual(3);
  expect(hub.sent.bytes).toBe(SHARD_BYTES);
});

test('a server that ignores Range sends each shard once', async () => {
  const hub = await startHub({ ignoresRange: true });
  const user = inProcessUserOf(hub);
  await user.setup(...user.drives);
  expect(hub.sent.bytes).toBe(SHARD_BYTES);
  await expectVectors(user);
});

test('the token goes to the hub and nowhere else', async () => {
  const hub = await startHub({ token: 'hf_secret' });
  const user = inProcessUserOf(hub);
  expectOneLine(await user.run(...user.setupArgs), /gated.*HF_TOKEN/);
  mkdirSync(user.env.HF_HOME);
  writeFileSync(join(user.env.HF_HOME, 'token'), '\ufeffhf_secret\r\n');
  await user.setup('--stream');
  user.env.HF_TOKEN = 'hf_secret';
  rmSync(join(user.env.HF_HOME, 'token'));
  await succeeded(user.run('setup', '--full'));
  const toCdn = hub.requests.filter(({ origin }) => origin === 'cdn');
  expect(toCdn.length).toBeGreaterThan(100);
  expect(toCdn.filter(({ authorization }) => authorization)).toEqual([]);
  expect(readFileSync(join(user.root, 'deltafin-install.json'), 'utf8')).not.toContain('hf_secret');
});

test('no path is taken from a listing or from a shard', async () => {
  const source = scratchFolder();
  cpSync(K3_MINI, source, { recursive: true });
  const header = encodeSafetensorsHeader([['../../../escaped', { dtype: 'U8', shape: [8] }]]);
  rmSync(join(source, SHARDS[0]));
  writeFileSync(join(source, SHARDS[0]), Buffer.concat([header, Buffer.alloc(8)]));
  const paths = ['../escaped', '../model-00001-of-000010.safetensors', 'sub/config.json'];
  const extraEntries = paths.map((path) => ({ type: 'file', path, size: 8, oid: 'a'.repeat(40) }));
  const hub = await startHub({ extraEntries }, { 'test/other': source });
  const user = inProcessUserOf(hub);
  expectOneLine(await user.run(...user.setupArgs, '--repo', 'test/other', '--stream'), /no plain file name/);
  expect(existsSync(join(user.root, '../escaped'))).toBe(false);
  expect(hub.requests.filter(({ path }) => /escaped|sub\//.test(path))).toEqual([]);
});

test.each([
  ['whole', () => []],
  ['scattered', (user) => user.drives],
])('a %s shard with a wrong byte is fetched again, and refused if it stays wrong', async (_, flagsOf) => {
  let faults = 3;
  const onBytes = (name, offset, bytes) => {
    const at = 2_000_000 - offset;
    if (name === SHARDS[1] && at >= 0 && at < bytes.length && faults-- > 0) bytes[at] ^= 1;
  };
  const user = inProcessUserOf(await startHub({ onBytes }));
  const failed = await user.run(...user.setupArgs, ...flagsOf(user));
  expect(failed).toMatchObject({ code: 1, stderr: expect.stringMatching(/model-00002.* did not match .* twice/) });
  expect(existsSync(join(user.root, SHARDS[1]))).toBe(false);
  expect(existsSync(join(user.home, 'install.json'))).toBe(false);
  faults = 0;
  expect((await user.setup(...flagsOf(user))).stderr).toMatch(/model-00002.* fetching it again/);
  await succeeded(user.run('setup', '--check'));
});

testIf(existsSync('/dev/full'), 'there is no /dev/full')('a full disk is one line, and loses nothing', async () => {
  const hub = await startHub();
  const user = inProcessUserOf(hub);
  const part = join(user.root, `${SHARDS[5]}.part`);
  mkdirSync(user.root, { recursive: true });
  symlinkSync('/dev/full', part);
  writeFileSync(`${part}.journal`, 'deltafin download journal 1\n');
  expectOneLine(await user.run(...user.setupArgs, '--workers', '1'), /is full; make room and run this again/);
  rmSync(part);
  await user.setup();
  expect(hub.sent.bytes).toBe(SHARD_BYTES + 2 ** 17);
});

test('a second setup in the same folder is refused', async () => {
  const user = inProcessUserOf(await startHub());
  mkdirSync(user.root, { recursive: true });
  writeFileSync(join(user.root, '.deltafin-lock'), String(process.pid));
  expectOneLine(await user.start(...user.setupArgs).exited, /already writing there/);
});

test('setup --stream --full is refused in one line, before anything is written', async () => {
  const user = inProcessUserOf(await startHub());
  expectOneLine(await user.start(...user.setupArgs, '--stream', '--full').exited, /cannot be used with/);
  expect(existsSync(user.root)).toBe(false);
});

test.each([
  [['--repo', 'test/none'], /no such repository/],
  [['--repo', '../up'], /OWNER\/NAME/],
  [['--revision', 'nope'], /no such revision/],
  [['--drive', 'a,rate=1GB/s,capacity=1MB'], /room|lack/],
  [['--repo', 'moonshotai/Kimi-K3'], /as Kimi K3 was released/],
])('setup %j is refused in one line, before anything is written', async (flags, message) => {
  const user = inProcessUserOf(await startHub({}, { 'moonshotai/Kimi-K3': K3_MINI }));
  expectOneLine(await user.run(...user.setupArgs, ...flags), message);
  expect(existsSync(user.root)).toBe(false);
});
