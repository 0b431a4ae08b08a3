// Installs with packed experts: hashed before they are packed, checked and repaired after, and converted in place.
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { modelBytes } from '../../placement/planner/plan.js';
import { dataFilesOf, serveFolder } from '../helpers/drives.js';
import { dataBytes, driveUser, expectSameAnswer, geometry, MODEL } from '../helpers/placement-install.js';
import { storeFile } from '../helpers/placement.js';
import { expectOneLine, flipByte, succeeded } from '../helpers/setup.js';

const RAW_BYTES = modelBytes(geometry);
const versionOf = (folder) => JSON.parse(readFileSync(storeFile(folder, 'store.json'), 'utf8')).version;

test('a packed install gives the same bits, and is checked and repaired without its published hashes', async () => {
  let damagedResponses = 1;
  const onBytes = (name, offset, bytes) => void (offset > 2e6 && damagedResponses-- > 0 && (bytes[0] ^= 0x22));
  const user = await driveUser({ onBytes });
  const { stdout, stderr } = await user.setup(...user.drives({ a: 0.47, b: 0.47 }), '--pack-experts', 'on');
  expect([stdout, stderr]).toEqual([
    expect.stringContaining('packed to'),
    expect.stringContaining('fetching it again'),
  ]);
  for (const name of ['a', 'b']) expect(dataBytes(user.drive(name))).toBeLessThanOrEqual(0.47 * RAW_BYTES);
  await expectSameAnswer(user.root);
  await succeeded(user.run('setup', '--check'));

  flipByte(dataFilesOf(user.drive('a'))[0], 5000);
  flipByte(join(user.root, 'k3-resident/tensors/language_model.model.layers.2.input_layernorm.weight'), 0);
  const check = await user.run('setup', '--check');
  expect([check.code, check.stdout]).toEqual([
    1,
    expect.stringMatching(/of layer 1 is damaged[^]*model-00003.* does not match/),
  ]);
  await user.setup('--repair');
  await succeeded(user.run('setup', '--check'));
  await expectSameAnswer(user.root);
});

test('a raw install is left alone by auto, and converted in place either way, by a plan or by setup', async () => {
  const user = await driveUser();
  const [drives, folder] = [user.drives({ a: 1 }), user.drive('a')];
  const replan = (...flags) => user.placement('plan', ...drives, ...flags, '--out', user.planFile);
  await user.setup(...drives, '--pack-experts', 'off');
  expect((await replan()).stdout).not.toContain('packed to');
  // An install made before folded hashes were recorded, whose shards must be hashed before they are packed.
  const manifest = join(user.root, 'deltafin-install.json');
  writeFileSync(manifest, JSON.stringify({ ...JSON.parse(readFileSync(manifest, 'utf8')), foldedHashes: undefined }));
  const tensor = join(user.root, 'k3-resident/tensors/language_model.model.layers.2.input_layernorm.weight');
  await replan('--pack-experts', 'on');
  flipByte(tensor, 0);
  expectOneLine(await user.run('placement', 'apply', user.planFile), /model-00003.* nothing was packed/);
  expect([versionOf(folder), dataBytes(folder)]).toEqual([1, RAW_BYTES]);
  flipByte(tensor, 0);

  user.hub.close();
  await user.placement('apply', user.planFile);
  expect([versionOf(folder), dataBytes(folder) < 0.9 * RAW_BYTES]).toEqual([2, true]);
  await succeeded(user.run('setup', '--check'));
  await user.setup('--pack-experts', 'off');
  expect([versionOf(folder), dataBytes(folder)]).toEqual([1, RAW_BYTES]);
  await succeeded(user.run('setup', '--check'));
  await user.setup('--pack-experts', 'on');
  expect([versionOf(folder), dataBytes(folder) < 0.9 * RAW_BYTES]).toEqual([2, true]);
  await expectSameAnswer(user.root);
});

test('with no drive, a packed store goes under the root; it can be served by URL, or adopted by a new root', async () => {
  const user = await driveUser();
  expectOneLine(await user.run(...user.setupArgs, '--stream', '--pack-experts', 'on'), /cannot be used with/);
  await user.setup('--pack-experts', 'on');
  expect(dataBytes(user.root)).toBeLessThan(0.9 * RAW_BYTES);
  await expectSameAnswer(MODEL, '--drive', (await serveFolder(user.root)).url);
  for (const name of ['deltafin-install.json', 'deltafin-plan.json', 'k3-meta']) {
    rmSync(join(user.root, name), { recursive: true });
  }
  await user.setup('--drive', `${user.root},rate=1GB/s`);
  await succeeded(user.run('setup', '--check'));
});
