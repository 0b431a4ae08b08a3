// Streaming installs, which fetch experts from a hub on loopback as tokens need them.
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { openCheckpoint } from '../../model/checkpoint.js';
import { writeBinFolder } from '../helpers/drives.js';
import { K3_MINI } from '../helpers/product.js';
import {
  expectVectors,
  flipByte,
  inProcessUserOf,
  SHARD_BYTES,
  SHARDS,
  startHub,
  succeeded,
} from '../helpers/setup.js';

const EXPERT_BYTES = 9792;
const EXPERTS = 8 * 112;
const SPINE_BYTES = SHARD_BYTES - EXPERTS * EXPERT_BYTES;
const ONE_TOKEN = ['run', '--prompt', 'Hi', '--max-new', '1', '--device', 'cpu'];
/** An expert that layer 1 routes that prompt to. */
const NEEDED = 1;

const keptExperts = (root) => readdirSync(join(root, 'k3-experts')).filter((name) => name.endsWith('.bin'));

test.each(['--full', '--drive'])('streaming keeps to its budget, and %s then refetches nothing', async (flag) => {
  const hub = await startHub({ signedUses: 20 });
  const user = inProcessUserOf(hub);
  const trace = join(user.folder, 'trace.jsonl');
  await user.setup('--stream', '--keep-gb', '0');
  expect(hub.sent.bytes).toBe(SPINE_BYTES);
  await expectVectors(user, ['--router-trace', trace]);
  expect(existsSync(join(user.root, 'k3-experts'))).toBe(false);

  await user.setup('--stream', '--keep-gb', String((50.5 * EXPERT_BYTES) / 1e9));
  hub.sent.bytes = 0;
  const planned = JSON.parse((await succeeded(user.run('warm-expert-cache', '--trace', trace, '--json'))).stdout);
  expect(hub.sent.bytes).toBe(0);
  expect(planned.top[0].uses).toBeGreaterThan(planned.top[19].uses);
  await succeeded(user.run('warm-expert-cache', '--trace', trace, '--fetch', '20'));
  expect(keptExperts(user.root).sort()).toEqual(
    planned.top.map(({ layer, expert }) => `L${layer}-E${expert}.bin`).sort(),
  );
  expect(hub.sent.bytes).toBe(20 * EXPERT_BYTES);
  await expectVectors(user);
  expect(keptExperts(user.root)).toHaveLength(50);

  hub.sent.bytes = 0;
  await succeeded(user.run('setup', ...(flag === '--full' ? [flag] : user.drives)));
  expect(hub.sent.bytes).toBe((EXPERTS - 50) * EXPERT_BYTES);
  hub.close();
  expect((await succeeded(user.run('setup', '--check'))).stdout).toMatch(/14 files .* match their hashes/);
  await expectVectors(user);
});

test('a streamed run without its hub fails in one line', async () => {
  const hub = await startHub();
  const user = inProcessUserOf(hub);
  await user.setup('--stream');
  hub.behaviour.token = 'hf_needed';
  const { code, stderr } = await user.run(...ONE_TOKEN);
  expect(code).toBe(1);
  expect(stderr.trimEnd().split('\n').at(-1)).toMatch(/^deltafin: .*expert.*HF_TOKEN/);
});

/** A streaming install that has kept every expert of layer 1, but for the one that is NEEDED. */
async function installLackingOneExpert(hub) {
  const user = inProcessUserOf(hub);
  await user.setup('--stream', '--keep-gb', '1');
  const checkpoint = await openCheckpoint(K3_MINI);
  const folder = join(user.root, 'k3-experts');
  writeBinFolder(checkpoint, (layer, expert) => layer === 1 && expert !== NEEDED, folder);
  const verified = () => JSON.parse(readFileSync(join(user.root, 'deltafin-install.json'), 'utf8')).verified;
  return { user, verified, folder, offset: checkpoint.locateExpert(1, NEEDED).offset };
}

test('a damaged expert is reported as soon as its shard is whole, and setup mends it', async () => {
  let damagedAt = -1;
  const onBytes = (name, offset, bytes) => void (name === SHARDS[1] && offset === damagedAt && (bytes[0] ^= 1));
  const hub = await startHub({ onBytes });
  const { user, verified, offset } = await installLackingOneExpert(hub);
  damagedAt = offset;
  const { stderr } = await user.run(...ONE_TOKEN);
  expect(stderr).toMatch(/896 streamed experts are unverified/);
  expect(stderr).toMatch(/model-00002\S* is damaged, so answers may be wrong.*deltafin setup --stream/);
  expect(verified()).not.toContain(SHARDS[1]);

  damagedAt = -1;
  expect((await user.setup('--stream')).stderr).toMatch(/model-00002.* fetching it again/);
  expect(verified()).toContain(SHARDS[1]);
  await expectVectors(user);
});

test('a shard counts as verified once it is whole, and no longer once it has lost an expert', async () => {
  const hub = await startHub();
  const { user, verified, folder } = await installLackingOneExpert(hub);
  user.env.HF_TOKEN = 'hf_stale';
  expect((await succeeded(user.run(...ONE_TOKEN))).stderr).toMatch(/refused the token in HF_TOKEN/);
  expect(verified()).toContain(SHARDS[1]);
  expect(hub.requests.filter(({ response }) => response.statusCode === 403)).toHaveLength(0);

  // Only hashing the shard again, once warm-expert-cache has fetched the lost expert, can find this damage.
  flipByte(join(folder, `L1-E${NEEDED + 1}.bin`), 0);
  rmSync(join(folder, `L1-E${NEEDED}.bin`));
  const usage = join(user.folder, 'usage.json');
  writeFileSync(usage, JSON.stringify({ [`L1-E${NEEDED}.bin`]: 1 }));
  const { stderr } = await succeeded(user.run('warm-expert-cache', '--trace', usage, '--fetch', '1'));
  expect(stderr).toMatch(/model-00002.* fetching it again/);
  expect(verified()).toContain(SHARDS[1]);
});
