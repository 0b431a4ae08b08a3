// A multi-drive install whose drives, settings or folder change. The model must run at every step.
import { existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { modelBytes } from '../../placement/planner/plan.js';
import { dataBytes, driveUser, expectSameAnswer, geometry } from '../helpers/placement-install.js';
import { storeFile } from '../helpers/placement.js';
import { expectOneLine, flipByte, succeeded } from '../helpers/setup.js';

test('every drive can be replaced: planning changes nothing, and apply reads from the old drives', async () => {
  const user = await driveUser();
  await user.setup(...user.drives({ old: 1 }));
  // An install made before the last whole layout was kept apart.
  rmSync(join(user.root, 'k3-meta/applied-plan.json'), { force: true });
  await user.placement('plan', ...user.drives({ mistyped: 1 }), '--out', user.planFile);
  await user.placement('plan', ...user.drives({ a: 0.6, b: 0.6 }), '--out', user.planFile);
  await expectSameAnswer(user.root);
  const waiting = readFileSync(user.planFile, 'utf8');
  await user.setup();
  expect([readFileSync(user.planFile, 'utf8'), existsSync(user.drive('a'))]).toEqual([waiting, false]);

  expect((await user.placement('apply', user.planFile)).stdout).toContain('the install now runs from it');
  rmSync(user.drive('old'), { recursive: true });
  await expectSameAnswer(user.root);
  await user.setup('--repair');
});

test('a plan from another file becomes the install’s when it changes the install’s stores', async () => {
  const user = await driveUser();
  await user.setup(...user.drives({ a: 1 }));
  const file = join(user.folder, 'other.json');
  await user.placement('plan', ...user.drives({ a: 0.3, b: 0.8 }), '--out', file);
  await user.placement('apply', file);
  await user.placement('verify', user.planFile);
  await expectSameAnswer(user.root);
});

test('the drives share the spine if they have room, and verify mends a share', async () => {
  const user = await driveUser();
  const { stdout } = await user.setup(...user.drives({ a: 3, b: 3 }));
  expect(stdout).toMatch(/The stores also share .* of packed spine/);
  const shareFiles = (name) =>
    readdirSync(user.drive(name), { recursive: true })
      .map((file) => join(user.drive(name), file))
      .filter((file) => file.includes('/spine/') && statSync(file).size > 20_000);
  expect(shareFiles('b')).not.toEqual([]);
  flipByte(shareFiles('a')[0], 100);
  expectOneLine(await user.run('placement', 'verify', user.planFile), /blocks of the spine are damaged on .*a; /);
  await user.placement('verify', user.planFile, '--repair');
  await user.placement('verify', user.planFile);

  const smaller = await user.placement('plan', ...user.drives({ a: 0.51, b: 0.51 }), '--out', user.planFile);
  expect(smaller.stdout).toContain('no room left');
  await user.placement('apply', user.planFile);
  expect(['a', 'b'].flatMap(shareFiles)).toEqual([]);
});

test('a smaller capacity is honoured while the download is unfinished, and refused after it', async () => {
  const user = await driveUser();
  const killed = user.start(
    ...user.setupArgs,
    ...user.drives({ a: 1, b: 1 }),
    '--pack-experts',
    'off',
    '--workers',
    '1',
  );
  user.hub.behaviour.onBytes = (name) => void (name.startsWith('model-00003') && killed.child.kill('SIGKILL'));
  expect((await killed.exited).signal).toBe('SIGKILL');
  expect(dataBytes(user.drive('a'))).toBe(modelBytes(geometry) / 2);
  user.hub.behaviour.onBytes = undefined;
  await user.setup(...user.drives({ a: 0.3, b: 1 }));
  expect(dataBytes(user.drive('a'))).toBeLessThanOrEqual(0.3 * modelBytes(geometry));
  await expectSameAnswer(user.root);
  expectOneLine(await user.run('setup', ...user.drives({ a: 0.2, b: 1 })), /to change the drives or their settings/);
});

test('a repair over a network that damages data leaves the stores as they were', async () => {
  const user = await driveUser();
  await user.setup(...user.drives({ a: 1 }), '--pack-experts', 'off');
  const data = storeFile(user.drive('a'), 'L1.0.blocks');
  const sound = readFileSync(data);
  flipByte(join(user.root, 'k3-resident/tensors/language_model.model.layers.1.input_layernorm.weight'), 0);
  user.hub.behaviour.onBytes = (name, offset, bytes) => void (offset > 2e6 && (bytes[0] ^= 1));
  expect((await user.run('setup', '--repair')).stderr).toMatch(/did not match the published hash twice/);
  expect(readFileSync(data).equals(sound)).toBe(true);
  user.hub.behaviour.onBytes = undefined;
  await user.setup();
  expect(readdirSync(join(user.root, 'k3-meta'))).not.toContain('staged-experts');
  await expectSameAnswer(user.root);
});

test('a model folder that has moved is named with its fix, and setup follows it, drives inside included', async () => {
  const user = await driveUser();
  await user.setup(...user.drives({ 'my models/k3/inner': 1 }));
  const moved = join(user.folder, 'elsewhere');
  renameSync(user.root, moved);
  for (const command of [['setup'], ['run', '--prompt', 'Hi']]) {
    expectOneLine(await user.run(...command), /is gone; .*deltafin setup --model-root DIR/);
  }
  user.hub.requests.length = 0;
  await succeeded(user.run('setup', '--model-root', moved));
  expect(user.hub.requests.filter(({ path }) => path.includes('test/small'))).toEqual([]);
  await user.placement('verify', join(moved, 'deltafin-plan.json'));
  await expectSameAnswer(moved);
});
