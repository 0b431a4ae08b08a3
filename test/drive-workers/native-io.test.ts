import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { crc32c, decodeScale4, encodeScale4 } from '../../drive-workers/blocks.js';
import { DirectReader } from '../../drive-workers/sources/direct-reader.js';
import { ioAddon } from '../../drive-workers/sources/io-addon.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { addonPath } from '../../support/addons.js';
import { scratchFolder, startNode, testIf } from '../helpers/product.js';

const content = randomBytes(5_000_003);
const file = join(scratchFolder(), 'dätä file');
writeFileSync(file, content);
const reader = new RangeReader();
afterAll(() => reader.close());

function bitwiseCrc32c(bytes) {
  let crc = ~0;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  return ~crc >>> 0;
}

test('CRC32C is the standard one, in hardware and on the portable path', () => {
  expect(crc32c(Buffer.from('123456789'))).toBe(0xe3069283);
  for (const length of [0, 1, 7, 8, 9, 12287, 12288, 12289, 344064]) {
    const bytes = content.subarray(3, 3 + length);
    expect([crc32c(bytes), ioAddon().crc32cPortable(bytes)]).toEqual(Array(2).fill(bitwiseCrc32c(bytes)));
  }
});

test('scale4 restores any block whose range is at most 15, and refuses the others untouched', () => {
  fc.assert(
    fc.property(fc.nat(240), fc.integer({ min: 1, max: 3000 }), (least, pairs) => {
      const block = content.subarray(0, 2 * pairs).map((byte) => least + (byte & 15));
      const recoded = Buffer.from(block);
      decodeScale4(recoded, encodeScale4(recoded, recoded));
      return recoded.equals(block);
    }),
    { seed: 1 },
  );
  const block = Buffer.from([121, 120, 111, 126]);
  expect([encodeScale4(block, block), block[0], block[1]]).toEqual([111, 0x9a, 0xf0]);
  const wide = Buffer.from([0, 16]);
  expect([encodeScale4(wide, wide), ...wide]).toEqual([-1, 0, 16]);
});

test('aligned memory is shared, aligned and rounded up', () => {
  for (const [bytes, length] of [
    [1, 16384],
    [2 ** 24 + 1, 2 ** 24 + 16384],
  ]) {
    const memory = allocateAligned(bytes);
    expect([memory.length, ioAddon().bytesToAlignment(memory, 16384)]).toEqual([length, 0]);
    expect(memory.buffer).toBeInstanceOf(SharedArrayBuffer);
  }
});

test('any range is read, up to the last byte of the file, and nothing past its span is touched', async () => {
  const memory = allocateAligned(RangeReader.spanBytes(content.length) + 1);
  const place = fc.nat(content.length);
  await fc.assert(
    fc.asyncProperty(place, place, async (a, b) => {
      const [offset, length] = [Math.min(a, b), Math.abs(a - b)];
      memory[RangeReader.spanBytes(length)] = 77;
      const at = await reader.read(file, offset, length, memory);
      const isRight = content.subarray(offset, offset + length).equals(memory.subarray(at, at + length));
      return isRight && memory[RangeReader.spanBytes(length)] === 77;
    }),
    {
      seed: 2,
      numRuns: 40,
      examples: [
        [0, content.length],
        [content.length - 1, content.length],
        [9, 9],
      ],
    },
  );
});

test('a missing or short file is named', async () => {
  const memory = allocateAligned(2 ** 16);
  await expect(reader.read(`${file}s`, 0, 1, memory)).rejects.toThrow(`cannot read ${file}s: no such file`);
  await expect(reader.read(file, content.length - 5, 6, memory)).rejects.toThrow(`${file}: the file is cut short`);
});

testIf(process.platform === 'linux', 'needs /proc')('a file system without direct I/O is read buffered', async () => {
  const buffered = new RangeReader();
  const memory = allocateAligned(2 ** 16);
  await buffered.read('/proc/version', 0, 5, memory);
  buffered.close();
  expect([Buffer.from(memory.subarray(0, 5)).toString(), buffered.direct]).toEqual(['Linux', false]);
});

test('the addon refuses every read that would leave its memory', async () => {
  const direct = new DirectReader();
  const sound = { file, offset: 0, length: 64, at: 0, blockBytes: 32, checksums: undefined, scaleBase: -1 };
  const room = new Uint8Array(64);
  await direct.read(sound, room);
  for (const change of [
    { at: 1 },
    { at: -1 },
    { at: 65, length: 0 },
    { length: 96 },
    { length: NaN },
    { offset: -1 },
    { offset: 0.5 },
    { blockBytes: 0 },
    { blockBytes: 48 },
    { checksums: [1] },
    { scaleBase: 256 },
    { scaleBase: 0, at: 16, length: 48 },
    { file: 'a\0b' },
    { storedBytes: [32, 16] },
    { storedBytes: [48, 16] },
    { storedBytes: [32, 0, 32] },
    { storedBytes: [32, 32], checksums: [1] },
    { storedBytes: [16, 16, 32], unpacks: true },
  ]) {
    await expect(direct.read({ ...sound, ...change }, room)).rejects.toMatchObject({ name: 'RangeError' });
  }
  await expect(direct.read(sound, new Float32Array(64))).rejects.toMatchObject({ name: 'RangeError' });
  direct.close();
  await expect(direct.read(sound, room)).rejects.toThrow('closed');
});

test('a thread can be ended while its results are arriving', async () => {
  const reading = `
    const { Reader } = require(${JSON.stringify(addonPath('io'))});
    const room = new Uint8Array(8);
    const read = () => reader.submit(0, { file: '', offset: 0, length: 8, at: 0 }, room);
    const reader = new Reader(0, 0, () => reader.takeResults().forEach(read));
    reader.hold(true);
    for (let lane = 0; lane < 8; lane++) read();
    setTimeout(() => require('node:worker_threads').parentPort.postMessage('busy'), 5);`;
  const ending = `
    (function end(left) {
      const thread = new worker_threads.Worker(${JSON.stringify(reading)}, { eval: true, execArgv: [] });
      thread.once('message', () => thread.terminate().then(() => left > 0 && end(left - 1)));
    })(20);`;
  expect(await startNode(['-e', ending]).exited).toMatchObject({ code: 0, stderr: '' });
});
