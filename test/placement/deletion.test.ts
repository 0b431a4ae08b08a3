// Mishaps around `apply` and `verify --repair`, none of which may cost a sound copy.
import { cpSync, existsSync, readFileSync, renameSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, jest, test } from '@jest/globals';
import { openCheckpoint } from '../../model/checkpoint.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { openStore } from '../../placement/store/open.js';
import { disk } from '../../support/durable.js';
import { dataFilesOf, serveFolder, writeBinFolder, writeSpineOnly } from '../helpers/drives.js';
import { ANY_MACHINE, runInProcess } from '../helpers/placement-commands.js';
import { driveOf, flipByte, snapshotOf, storeFile } from '../helpers/placement.js';
import { K3_ODD, scratchFolder } from '../helpers/product.js';
import { startServer } from '../helpers/server.js';
import { expectOneLine, succeeded } from '../helpers/setup.js';

const original = await openCheckpoint(K3_ODD);
const geometry = expertGeometry(original.config);
const { firstLayer } = geometry;
/** The model with no experts of its own, so that the stores have the only copies. */
const ROOT = writeSpineOnly(original);

const placement = (...args) => runInProcess(['placement', ...args]);

async function plan(drives, ...flags) {
  const file = join(scratchFolder(), 'plan.json');
  await succeeded(
    placement('plan', '--model-root', ROOT, ...ANY_MACHINE, ...flags, '--drive', ...drives, '--out', file),
  );
  return file;
}

const drivesOn = (folders, shares) => shares.map((share, drive) => driveOf(geometry, share, folders[drive]));

async function stores(shares) {
  const folders = shares.map(scratchFolder);
  const file = await plan(drivesOn(folders, shares));
  await succeeded(placement('apply', file, '--from', K3_ODD));
  return { folders, file };
}

async function expectSound(file) {
  expect((await succeeded(placement('verify', file))).stdout).toContain('Nothing is damaged or missing');
}

/** Runs `apply`, which must refuse in one line and leave the data in `folders` as it is. */
async function expectRefusal(file, folders, message) {
  const before = folders.map(snapshotOf);
  const { code, stderr } = await placement('apply', file);
  expect([code, stderr.trimEnd().split('\n').at(-1)]).toEqual([1, expect.stringMatching(message)]);
  expect(folders.map(snapshotOf)).toEqual(before);
}

test('a store.json with a wrong id is written anew, and nothing is deleted', async () => {
  const { folders } = await stores([0.6, 0.6]);
  const file = await plan(drivesOn(folders, [0.6, 0.6]), '--scale4');
  await succeeded(placement('apply', file));
  const [manifest, before] = [storeFile(folders[0], 'store.json'), snapshotOf(folders[0])];
  const text = readFileSync(manifest, 'utf8');
  writeFileSync(
    manifest,
    text.replace(/(?<="id": ")./, (digit) => (digit === '0' ? '1' : '0')),
  );
  const { stdout } = await placement('verify', file, '--repair');
  expect([snapshotOf(folders[0]), readFileSync(manifest, 'utf8')]).toEqual([before, text]);
  expect(stdout).toMatch(/Wrote .*store.json anew[^]*Nothing is damaged/);
});

test('blocks are not left to a copy that has gone, or that is damaged', async () => {
  const { folders } = await stores([0.6, 0.6]);
  const copy = writeBinFolder(original);
  const file = await plan([...drivesOn(folders, [0.2, 0.2]), `${copy},rate=1GB/s`]);
  renameSync(copy, `${copy}~`);
  await expectRefusal(file, folders, `drive ${copy} .*does not exist.* were kept`);
  renameSync(`${copy}~`, copy);
  const expert = join(copy, `L${firstLayer}-E1.bin`);
  const bytes = readFileSync(expert);
  writeFileSync(expert, Buffer.alloc(bytes.length));
  await expectRefusal(file, folders, `expert 1 of layer ${firstLayer} to drive ${copy} .*damaged`);
  writeFileSync(expert, bytes);
  expect((await succeeded(placement('apply', file))).stdout).toContain('Rewrote');
});

test('a URL that serves the very store is no second copy of it', async () => {
  const { folders } = await stores([1]);
  const { url } = await serveFolder(folders[0]);
  const file = await plan([...drivesOn(folders, [0.3]), `${url},rate=1GB/s`]);
  await expectRefusal(file, folders, 'may be that store');
});

test('the copy that stays is read, and mended, before its twin is dropped', async () => {
  const { folders } = await stores([1, 1]);
  const data = storeFile(folders[0], `L${firstLayer}.0.blocks`);
  writeFileSync(data, readFileSync(data).fill(0x55, 0, 12_000));
  const file = await plan(drivesOn(folders, [0.51, 0.51]));
  await succeeded(placement('apply', file));
  await expectSound(file);
});

test('a layer that does not read back as it was rewritten is not switched to', async () => {
  const { folders } = await stores([1, 1]);
  const file = await plan(drivesOn(folders, [0.51, 0.51]));
  const { write } = disk;
  const zeroing = jest.spyOn(disk, 'write').mockImplementation((handle, buffers, position) => {
    const written = buffers.length > 1 ? buffers.map(({ length }) => Buffer.alloc(length)) : buffers;
    return write(handle, written, position);
  });
  await expectRefusal(file, folders, 'did not read back').finally(() => zeroing.mockRestore());
});

test('a data file that has lost its index stays until the layer is whole without it', async () => {
  const { folders, file } = await stores([1]);
  const data = storeFile(folders[0], `L${firstLayer}.0.blocks`);
  const bytes = readFileSync(data);
  rmSync(storeFile(folders[0], `L${firstLayer}.index`));
  expectOneLine(await placement('verify', file, '--repair'), /no sound copy of expert 0/);
  expect(readFileSync(data).equals(bytes)).toBe(true);
  await succeeded(placement('verify', file, '--repair', '--from', K3_ODD));
  expect([existsSync(data), dataFilesOf(folders[0]).length]).toEqual([false, geometry.layers]);
});

test('the only copy of a layer survives a damaged index header', async () => {
  const { folders, file } = await stores([1]);
  flipByte(storeFile(folders[0], `L${firstLayer}.index`), 28);
  await succeeded(placement('verify', file, '--repair'));
  await expectSound(file);
});

test('blocks do not move into the empty mount point of a drive that is not mounted', async () => {
  const { folders } = await stores([1, 0.3]);
  const file = await plan(drivesOn(folders, [0.3, 1]));
  renameSync(folders[1], `${folders[1]}~`);
  await expectRefusal(file, [folders[0]], `drive ${folders[1]} has lost its store.*mount it`);
  expect(existsSync(folders[1])).toBe(false);
});

test('apply refuses to rewrite the stores of a running server, which goes on, and may still add a drive', async () => {
  const { folders, file: current } = await stores([0.6, 0.6]);
  const server = await startServer(['--model-root', ROOT, '--placement', current, '--cache-gb', '0', '--draft', 'off']);
  const recoding = await plan(drivesOn(folders, [0.6, 0.6]), '--scale4');
  try {
    await expectRefusal(recoding, folders, `process ${server.child.pid}\\) is reading .*stop it`);
    await succeeded(placement('apply', await plan([...drivesOn(folders, [0.6, 0.6]), driveOf(geometry, 0.3)])));
    const body = JSON.stringify({ prompt: 'Hi', max_tokens: 2 });
    const headers = { 'content-type': 'application/json' };
    expect((await fetch(`${server.url}/v1/completions`, { method: 'POST', headers, body })).status).toBe(200);
  } finally {
    server.child.kill('SIGKILL');
    await server.exited;
  }
  await succeeded(placement('apply', recoding));
});

test('a reader on another host counts for as long as it keeps its marker fresh', async () => {
  const { folders } = await stores([1]);
  const file = await plan(drivesOn(folders, [1]), '--scale4');
  const marker = storeFile(folders[0], '.deltafin-reader-7-00000000-00000000');
  writeFileSync(marker, '');
  await expectRefusal(file, folders, 'process 7 on another host');
  utimesSync(marker, 1, 1);
  await succeeded(placement('apply', file));
  expect(existsSync(marker)).toBe(false);
});

test('a reader behind a URL, which apply cannot see, follows a rewritten layer', async () => {
  const { folders } = await stores([1]);
  const holder = await openStore((await serveFolder(folders[0])).url, original);
  await succeeded(placement('apply', await plan(drivesOn(folders, [1]), '--scale4')));
  await holder.refresh(firstLayer);
  expect(holder.locate(firstLayer, 0)[0].file).toMatch(new RegExp(`/L${firstLayer}\\.1\\.blocks$`));
});

test('simulate’s report replaces neither its plan nor any other kind of file', async () => {
  const file = await plan([driveOf(geometry, 1)]);
  const copy = join(scratchFolder(), 'copy.json');
  cpSync(file, copy);
  expectOneLine(await placement('simulate', file, '--report', file), /exists and is not a deltafin report/);
  expect(readFileSync(file, 'utf8')).toBe(readFileSync(copy, 'utf8'));
});
