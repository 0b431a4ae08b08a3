// What `openExpertSources` finds at a path or URL, and what it refuses.
import { cpSync, readFileSync, rmSync, statSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { afterEach, expect, test } from '@jest/globals';
import { openCheckpoint } from '../../model/checkpoint.js';
import { readEverything, serveFolder, writeBinFolder, writeSpineOnly } from '../helpers/drives.js';
import { K3_MINI, K3_ODD, scratchFolder } from '../helpers/product.js';

const odd = await openCheckpoint(K3_ODD);
const spineOnly = await openCheckpoint(writeSpineOnly(odd));
const isEven = (_, expert) => expert % 2 === 0;
const [evens, odds] = [writeBinFolder(odd, isEven), writeBinFolder(odd, (...id) => !isEven(...id))];
const shardOf = (layer) => basename(odd.locateExpert(layer, 0).file);
const refusal = (options) => readEverything(odd, options).then(String, ({ name, message }) => `${name}: ${message}`);

function copyOfShards() {
  const folder = join(scratchFolder(), 'my copy #1');
  cpSync(K3_ODD, folder, { recursive: true });
  return folder;
}

afterEach(() => {
  for (const name of ['K3_EXPERT_DIR_B', 'K3_EXPERT_DIR_C', 'K3_EXPERT_HOT_DIR']) delete process.env[name];
});

test('the default reads the original shards and says nothing', async () => {
  expect(await readEverything(odd)).toMatchObject({ warnings: [], served: [K3_ODD], drives: [{ verified: false }] });
});

test('listed copies serve everything, are reported as unverified, and leave the original shards idle', async () => {
  const { warnings, served, drives } = await readEverything(odd, { drives: [evens, `${odds},rate=2GB/s`] });
  expect(served).toEqual([evens, odds]);
  expect(drives.map(({ path, ceiling }) => [path, ceiling])).toEqual([
    [evens, 0],
    [odds, 2e9],
    [K3_ODD, 0],
  ]);
  expect(warnings).toEqual([expect.stringContaining(`${evens}, ${odds} are unverified`)]);
});

test('the original shards fill the gaps of a partial copy, and are one drive when listed under another name', async () => {
  expect((await readEverything(odd, { drives: [evens] })).served).toEqual([evens, K3_ODD]);
  const link = join(scratchFolder(), 'link');
  symlinkSync(K3_ODD, link);
  expect((await readEverything(odd, { drives: [link] })).drives).toHaveLength(1);
});

test('missing, truncated and LFS-pointer shards of a copy are left out, with a warning', async () => {
  const folder = copyOfShards();
  rmSync(join(folder, shardOf(1)));
  truncateSync(join(folder, shardOf(2)), statSync(join(folder, shardOf(2))).size - 1);
  writeFileSync(join(folder, shardOf(3)), `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\n`);
  const { warnings, drives } = await readEverything(odd, { drives: [folder] });
  expect(warnings[0]).toMatch(/leaving out 2 of its shards: .*(truncated|LFS pointer)/);
  expect(drives.every(({ bytes, errors }) => bytes > 0 && errors === 0)).toBe(true);
});

test('expert files count only under their exact name and size', async () => {
  const folder = writeBinFolder(odd, (layer, expert) => layer === 1 && expert < 2);
  const bytes = readFileSync(join(folder, 'L1-E0.bin'));
  for (const name of ['L1-E02.bin', 'L1-E3.bin.part', '._L1-E4.bin', 'L0-E1.bin', 'L1-E9999.bin']) {
    writeFileSync(join(folder, name), bytes);
  }
  writeFileSync(join(folder, 'L1-E5.bin'), bytes.subarray(1));
  expect((await readEverything(odd, { drives: [folder] })).drives[0].reads).toBe(2);
});

test('an upstream install reads k3-experts and the folders of the fork’s variables', async () => {
  const checkpoint = await openCheckpoint(writeSpineOnly(odd));
  const primary = writeBinFolder(odd, isEven, join(checkpoint.root, 'k3-experts'));
  expect(await refusal({ checkpoint })).toMatch(/^UserError: .* such as expert 1 of layer 1, are missing from drive /);
  const absent = join(scratchFolder(), 'unplugged');
  Object.assign(process.env, { K3_EXPERT_DIR_B: odds, K3_EXPERT_DIR_C: absent, K3_EXPERT_HOT_DIR: `${odds}/` });
  const { served, warnings } = await readEverything(odd, { checkpoint });
  expect(served).toEqual([primary, odds]);
  expect(warnings).toEqual([expect.stringContaining(`leaving out ${absent}`)]);
});

test('URLs serve shards and partial folders of expert files, also to an install that has no shards', async () => {
  const [shards, some, others] = await Promise.all([K3_ODD, evens, odds].map((folder) => serveFolder(folder)));
  for (const [checkpoint, drives] of [
    [odd, [shards.url]],
    [spineOnly, [shards.url]],
    [spineOnly, [some.url, others.url]],
  ]) {
    expect((await readEverything(odd, { checkpoint, drives })).served).toEqual(drives);
  }
});

test('a server that is down at the start is left out, with a warning', async () => {
  const { url } = await serveFolder(K3_ODD, (_, response) => response.writeHead(503).end());
  const { served, warnings } = await readEverything(odd, { drives: [url] });
  expect([served, warnings]).toEqual([[K3_ODD], [expect.stringContaining(`leaving out drive ${url}`)]]);
});

test('a drive that cannot be meant is refused by name', async () => {
  const [empty, otherWeights, otherFiles] = [
    scratchFolder(),
    copyOfShards(),
    writeBinFolder(odd, (layer) => layer < 2),
  ];
  const { file, offset } = odd.spine.get('model.layers.1.block_sparse_moe.gate.weight');
  writeFileSync(join(otherWeights, basename(file)), readFileSync(file).fill(1, offset, offset + 9));
  writeFileSync(join(otherFiles, 'L1-E0.bin'), readFileSync(join(otherFiles, 'L1-E1.bin')));
  const noRanges = await serveFolder(K3_ODD, (request) => !delete request.headers.range);
  for (const [drive, cause] of [
    [join(empty, 'typo'), 'typo does not exist'],
    [join(K3_ODD, 'config.json'), 'is a file'],
    [empty, 'holds none of this model’s experts'],
    [(await serveFolder(empty)).url, 'holds none of this model’s experts'],
    [noRanges.url, 'ignores Range'],
    [noRanges.url.replace('//', '//name:secret@'), 'without a name and password'],
    [otherWeights, 'another model'],
    [otherFiles, 'another model'],
    [K3_MINI, 'config.json calls for'],
  ]) {
    expect(await refusal({ drives: [drive] })).toMatch(new RegExp(`^UserError: .*${cause}`));
  }
});
