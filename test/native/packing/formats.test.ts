import { createHash, randomFillSync } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import {
  foldZeros,
  measureUnpackRate,
  packBlock,
  packBlocksAsync,
  PACKED_EXPERT_RATIO,
  unpackBlock,
} from '../../../model/packing/blocks.js';
import { normalBf16, normalExpert, normalExpertMatrix } from '../../../model/packing/synthetic.js';
import {
  isSoundPackedWeights,
  PACKED_WEIGHTS_RATIO,
  packWeights,
  packWeightsAsync,
  unpackWeights,
} from '../../../model/packing/weights.js';
import { packageRoot } from '../../../support/package-root.js';

const bytesOf = (values) => Buffer.from(values.buffer, values.byteOffset, values.byteLength);
const fixture = (name) => readFileSync(join(packageRoot, 'test/fixtures/packing', name));
const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');

/** `pack` writes to an odd address, since no alignment is asked for. */
function packedBy(pack, raw) {
  const room = Buffer.alloc(raw.length + 1, 0xff).subarray(1);
  return room.subarray(0, pack(room));
}

function unpackedBy(unpack, packed, length) {
  const out = Buffer.alloc(length + 1).subarray(1);
  return unpack(packed, out) ? out : undefined;
}

describe('packed weights', () => {
  const pack = (raw, threads = 1) => packedBy((room) => packWeights(raw, room, threads), raw);

  test('take at most 0.712 of BF16, wherever the deviation lies between two powers of two', () => {
    for (const deviation of [1e-6, 0.0156, 0.0175, 0.02, 0.022, 0.025, 0.028, 30]) {
      const raw = bytesOf(normalBf16(1 << 17, deviation, 1));
      expect(pack(raw).length / raw.length).toBeGreaterThan(0.7);
      expect(pack(raw).length / raw.length).toBeLessThanOrEqual(PACKED_WEIGHTS_RATIO);
    }
    expect(PACKED_WEIGHTS_RATIO).toBeLessThanOrEqual(0.72);
  });

  test('stay below 0.72 when rows differ in scale and some columns are outliers', () => {
    const values = normalBf16(1 << 18, 0.02, 2);
    const scaled = values.map((value, i) => value + ((((i >> 10) % 9) + (i % 500 === 0 ? 6 : 0)) << 7));
    expect(pack(bytesOf(scaled)).length / scaled.byteLength).toBeLessThan(0.72);
  });

  test('keep every one of the 65,536 patterns, scattered or in runs, whatever the threads', async () => {
    const values = normalBf16(1_300_003, 0.02, 3);
    for (let pattern = 0; pattern < 65_536; pattern++) values[pattern] = values[70_000 + 17 * pattern] = pattern;
    const [raw, room] = [bytesOf(values), Buffer.alloc(values.byteLength)];
    const packed = pack(raw);
    expect(unpackedBy(unpackWeights, packed, raw.length).equals(raw)).toBe(true);
    expect(pack(raw, 3).equals(packed)).toBe(true);
    expect(room.subarray(0, await packWeightsAsync(raw, room, 2)).equals(packed)).toBe(true);
  });

  test('are not made of what would not shrink, nor in too little room', () => {
    for (const raw of [Buffer.alloc(0), Buffer.alloc(1 << 16), randomFillSync(Buffer.alloc(1 << 16))]) {
      expect(pack(raw)).toHaveLength(0);
    }
    const raw = bytesOf(normalBf16(4096, 1, 4));
    const { length } = pack(raw);
    expect([length - 1, length].map((room) => packWeights(raw, new Uint8Array(room)))).toEqual([0, length]);
  });

  test('are refused with any one byte changed, cut short, or for another size', () => {
    const packed = pack(bytesOf(normalBf16(1000, 1, 5)));
    expect(isSoundPackedWeights(packed, 1000)).toBe(true);
    expect([...packed.keys()].filter((at) => isSoundPackedWeights(packed.with(at, packed[at] ^ 4), 1000))).toEqual([]);
    expect(isSoundPackedWeights(packed.subarray(0, -16), 1000)).toBe(false);
    expect(unpackedBy(unpackWeights, packed, 2002)).toBeUndefined();
  });

  test('of version 1 still open, and are still what the packer writes', () => {
    const raw = unpackedBy(unpackWeights, fixture('weights-v1.bin'), 2 * 1200);
    expect(sha256(raw)).toBe('9b130a844569ee38b338ccc61cac3410b72fd51fe4af36cbdba3bb10ea0a2e70');
    expect(pack(raw).equals(fixture('weights-v1.bin'))).toBe(true);
  });
});

describe('packed blocks', () => {
  const pack = (raw, isScales) => packedBy((room) => packBlock(raw, isScales, room), raw);
  const folded = (raw) => {
    const copy = Buffer.from(raw);
    foldZeros(copy);
    return copy;
  };

  test('folding changes the code of −0 and no other', () => {
    const all = Uint8Array.from({ length: 256 }, (_, byte) => byte);
    const fold = (code) => (code === 8 ? 0 : code);
    expect([...folded(all)]).toEqual([...all].map((byte) => fold(byte & 15) | (fold(byte >> 4) << 4)));
  });

  test('make an expert of the real size at most 0.88 of raw, with its padding on disk', () => {
    const blockBytes = 344_064;
    const { weights, scales } = normalExpertMatrix(4 * blockBytes, 1);
    const scaleBlock = Buffer.concat(Array(8).fill(scales));
    const expertBytes = 48 * pack(weights.subarray(0, blockBytes), false).length + 3 * pack(scaleBlock, true).length;
    expect(expertBytes / (51 * blockBytes)).toBeGreaterThan(0.86);
    expect((expertBytes + 16_384) / (51 * blockBytes)).toBeLessThanOrEqual(PACKED_EXPERT_RATIO);
    expect(PACKED_EXPERT_RATIO).toBeLessThanOrEqual(0.88);
  });

  test('come back with the same values, and scales with the same bytes, packed here or on other threads', async () => {
    const [blockBytes, expert] = [16_384, normalExpert(1024, 512, 1)];
    const isScales = Array.from({ length: 51 }, (_, block) => block % 17 === 16);
    expert[16 * blockBytes] = 0x88;
    const room = Buffer.alloc(expert.length);
    const sizes = await packBlocksAsync(expert, blockBytes, isScales, room);
    for (const [block, scales] of isScales.entries()) {
      const raw = expert.subarray(block * blockBytes, (block + 1) * blockBytes);
      const packed = pack(raw, scales);
      expect(packed.equals(room.subarray(block * blockBytes).subarray(0, sizes[block]))).toBe(true);
      expect(unpackedBy(unpackBlock, packed, blockBytes).equals(scales ? raw : folded(raw))).toBe(true);
    }
  });

  test('are not made of noise, and are refused for another size or in the other format', () => {
    expect(pack(randomFillSync(Buffer.alloc(8192)), true)).toHaveLength(0);
    expect(unpackedBy(unpackBlock, fixture('block-v1.bin'), 8192 + 16)).toBeUndefined();
    expect(unpackedBy(unpackBlock, fixture('weights-v1.bin'), 8192)).toBeUndefined();
    expect(unpackedBy(unpackWeights, fixture('block-v1.bin'), 8192)).toBeUndefined();
    expect(unpackedBy(unpackBlock, new Uint8Array(0), 8192)).toBeUndefined();
  });

  // Replicas on different drives, written by different releases, must have the same bytes.
  test('of version 1 still open, and are still what the packer writes', () => {
    const raw = unpackedBy(unpackBlock, fixture('block-v1.bin'), 8192);
    expect(sha256(raw)).toBe('5e84fc3f49be1231ab11a6221f3d17e055cb1b7935c3703925d8283eb5903864');
    expect(pack(raw, false).equals(fixture('block-v1.bin'))).toBe(true);
  });

  test('have a decode rate that can be measured', () => {
    const rate = measureUnpackRate();
    expect(rate > 0 && Number.isFinite(rate)).toBe(true);
  });
});

test('bad arguments are refused in one line', async () => {
  const bytes = new Uint8Array(64);
  expect(() => packWeights(bytes.subarray(1), new Uint8Array(64))).toThrow('bf16 must be a multiple of 2 bytes long');
  expect(() => packWeights(bytes, bytes.subarray(8))).toThrow('packWeights: into overlaps the source');
  expect(() => packBlock(bytes.subarray(8), false, new Uint8Array(64))).toThrow('raw must be a multiple of 16');
  expect(() => unpackBlock('text', bytes)).toThrow('unpackBlock: packed must be a typed array');
  await expect(packWeightsAsync(bytes, new Uint8Array(64), 0)).rejects.toThrow('threads must be a whole number');
  await expect(packBlocksAsync(bytes, 16, [true], new Uint8Array(64))).rejects.toThrow('1 blocks take 16 bytes');
});
