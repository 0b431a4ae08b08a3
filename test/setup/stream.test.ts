// Streaming installs, which fetch experts from a hub on loopback as tokens need them.
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { expectVectors, inProcessUserOf, SHARD_BYTES, startHub, succeeded } from '../helpers/setup.js';

const EXPERT_BYTES = 9792;
const EXPERTS = 8 * 112;
const SPINE_BYTES = SHARD_BYTES - EXPERTS * EXPERT_BYTES;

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
  const { code, stderr } = await user.start('run', '--prompt', 'Hi', '--device', 'cpu').exited;
  expect(code).toBe(1);
  expect(stderr.trimEnd().split('\n').at(-1)).toMatch(/^deltafin: .*expert.*HF_TOKEN/);
});
