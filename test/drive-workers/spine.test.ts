// The spine's reads through the dispatcher, over real threads and files.
import { randomBytes } from 'node:crypto';
import { closeSync, constants, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { crc32c } from '../../drive-workers/blocks.js';
import { BufferLost } from '../../drive-workers/drive-protocol.js';
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { driveSources } from '../../drive-workers/supply.js';
import { blockForever, startSupply } from '../helpers/drives.js';
import { scratchFolder } from '../helpers/product.js';

const PAGE = 16384;

/** A matrix of two parts and a bit, whose last block is short. */
function modelOf(blockBytes) {
  const geometry = {
    firstLayer: 1,
    layers: 1,
    expertsPerLayer: 1,
    perToken: 1,
    blockBytes,
    expertBytes: 51 * blockBytes,
  };
  const bytes = randomBytes(110 * blockBytes + 48);
  const matrix = { matrix: 7, name: 'q_proj of layer 2', bytes: bytes.length };
  const blockOf = (block) => bytes.subarray(block * blockBytes, (block + 1) * blockBytes);

  /** Holds blocks `first` to `end` of each part, with other bytes between. With a `lead` it is a shard, and unchecked. */
  function copy({ first = 0, end = 51, lead = 0, path = scratchFolder() } = {}) {
    const file = join(scratchFolder(), 'spine');
    const isHeld = (block) => block % 51 >= first && block % 51 < end;
    const blocks = Array.from({ length: 111 }, (_, block) =>
      isHeld(block) ? blockOf(block) : Buffer.alloc(blockBytes),
    );
    writeFileSync(file, Buffer.concat([Buffer.alloc(lead), ...blocks]));
    function locate(_, part) {
      const [start, count] = [51 * part + first, Math.min(end, 111 - 51 * part) - first];
      if (count <= 0) return [];
      const checksums = lead ? undefined : Array.from({ length: count }, (__, at) => crc32c(blockOf(start + at)));
      return [{ firstBlock: first, blocks: count, file, offset: lead + start * blockBytes, checksums }];
    }
    return { path, file, holder: { verified: lead === 0, locate } };
  }

  async function start(spine, paths = spine.map(({ path }) => path), settings = []) {
    const holder = { verified: true, aligned: true, locate: () => [] };
    const drives = paths.map((path, at) => ({ path, holder, ...settings[at] }));
    const started = await startSupply(driveSources(geometry, drives), { slots: 1, spine, leavesChecks: true });
    function read(offset = PAGE, priority = 'demand') {
      const memory = allocateAligned(bytes.length + 4 * PAGE).fill(9);
      const reading = started.supply.readSpine(matrix, { memory: started.supply.share(memory), offset }, priority);
      const isRight = async () => {
        await reading.landed;
        const outside = [memory.subarray(0, PAGE), memory.subarray(Math.ceil((offset + bytes.length) / PAGE) * PAGE)];
        const isContained = outside.every((part) => part.every((byte) => byte === 9));
        return isContained && bytes.equals(memory.subarray(offset, offset + bytes.length));
      };
      return { reading, isRight };
    }
    return { ...started, read };
  }
  return { matrix, copy, start };
}

const [small, large] = [modelOf(192), modelOf(4 * PAGE)];
const damage = ({ file }) => writeFileSync(file, readFileSync(file).fill(1, 100, 150));

describe.each([
  ['small', small],
  ['large', large],
])('a matrix of %s blocks', (_, { matrix, copy, start }) => {
  test('comes from every drive’s share, takes no slot, and counts only in the drives’ totals', async () => {
    const { read, supply, reads } = await start([copy({ end: 20 }), copy({ first: 20, end: 35 }), copy({ first: 35 })]);
    const { isRight } = read();
    expect([supply.freeSlots(), await isRight(), reads]).toEqual([1, true, []]);
    const served = supply.drives().map(({ bytes }) => bytes);
    expect([Math.min(...served) > 0, served.reduce((a, b) => a + b)]).toEqual([true, matrix.bytes]);
  });

  test('comes from unaligned shards on two drives, also as a prefetch', async () => {
    const { read } = await start([copy({ lead: 3088 }), copy({ lead: 3088 })]);
    expect([await read(PAGE + 3088).isRight(), await read(PAGE + 16, 'prefetch').isRight()]).toEqual([true, true]);
  });
});

test('damage is found, and read again from another drive or another copy on the same drive', async () => {
  const share = small.copy({ end: 20 });
  damage(share);
  const elsewhere = await small.start([share, small.copy()], undefined, [{}, { reserve: true }]);
  expect(await elsewhere.read().isRight()).toBe(true);
  expect(elsewhere.warnings).toContain(
    `drive ${share.path} failed to read q_proj of layer 2: the bytes do not match their checksum`,
  );

  const beside = await small.start([share, small.copy()], [share.path]);
  expect([await beside.read().isRight(), beside.supply.drives().length]).toEqual([true, 1]);
});

test('a copy on no expert drive is a drive of its own once it is read, and its loss fails the read by name', async () => {
  const copy = small.copy();
  const { read, supply } = await small.start([copy], ['http://127.0.0.1:9/unused']);
  expect([supply.drives().length, await read().isRight(), supply.drives()[1].path]).toEqual([1, true, copy.path]);
  rmSync(copy.file);
  const { reading } = read();
  await expect(reading.landed).rejects.toThrow(`cannot read q_proj of layer 2: drive ${copy.path}: no such file`);
  await reading.release();
});

test('a read that is blocked in the kernel loses its buffer, and the next one comes from another drive', async () => {
  const hung = small.copy();
  blockForever(hung.file);
  const { read } = await small.start([hung, small.copy()], undefined, [{}, { reserve: true }]);
  const { reading } = read();
  await expect(reading.landed).rejects.toBeInstanceOf(BufferLost);
  await expect(reading.release()).rejects.toBeInstanceOf(BufferLost);
  expect(await read().isRight()).toBe(true);
  closeSync(openSync(hung.file, constants.O_WRONLY | constants.O_NONBLOCK));
});
