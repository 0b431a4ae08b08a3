import { afterAll, expect, test } from '@jest/globals';
import { ElementType, Stream } from '../../../gpu-worker/backend/backend.js';
import { matrix, packedMatrix, relocate, sliceRows, storedRange } from '../../../gpu-worker/backend/tensor.js';
import { open } from '../../helpers/cpu.js';

const backend = open();
afterAll(() => backend.close());
const [buffer, other] = [backend.allocate(16_384), backend.allocate(16_384)];
backend.write(buffer, 0, new Uint8Array(16_384));

// Four groups need 32 + 4 × 352 + 5 × 4 = 1,460 bytes before their patches.
const weights = packedMatrix(buffer, 256, 1472, 4, 256);
const multiply = (changes, packing = {}) => {
  const changed = { ...weights, packing: { ...weights.packing, ...packing }, ...changes };
  return () => backend.matmul(matrix(other, 0, 1, changed.rows), matrix(buffer, 4096, 1, 256), changed, null, false);
};

test('packed weights must lie in their buffer, and a view of them within their values', () => {
  expect(multiply({})).not.toThrow();
  expect(multiply(sliceRows(weights, 3, 1))).not.toThrow();
  expect(multiply(sliceRows(weights, 3, 2))).toThrow('matmul: weights reaches past the 1024 packed values');
  expect(multiply({ rowStride: 2 ** 52 })).toThrow('reaches past');
  expect(multiply({ offset: 16, rows: 1 })).toThrow('multiples of 32 bytes');
  expect(multiply({}, { bytes: 1456 })).toThrow('weights.packing.bytes must be a whole number from 1460');
  expect(multiply({}, { values: 1025 })).toThrow('weights.packing.bytes must be a whole number from 1816');
  expect(multiply({}, { offset: 15_360 })).toThrow('do not fit a buffer of 16384');
  expect(multiply({}, { offset: 8 })).toThrow('weights.packing.offset must be a multiple of 16');
  expect(multiply({ type: ElementType.i8 })).toThrow('is packed, so it must be bf16');
  for (const packing of [null, 1, 'text', {}]) expect(multiply({ packing })).toThrow(/^matmul: weights.packing\./);
  expect(() => backend.fill(weights, 0)).toThrow('fill: out must be f32');
});

test('a matrix moves with its stored bytes, packed or not', () => {
  const plain = matrix(buffer, 512, 4, 256, ElementType.bf16);
  expect([weights, plain].map(storedRange)).toEqual([
    { offset: 256, bytes: 1472 },
    { offset: 512, bytes: 2048 },
  ]);
  expect(relocate(weights, other, 32)).toEqual(packedMatrix(other, 32, 1472, 4, 256));
  expect(relocate(plain, other, 32)).toEqual(matrix(other, 32, 4, 256, ElementType.bf16));
});

test('spans must be aligned, inside their buffer, no longer than a block, and apart from the target', () => {
  const flag = matrix(other, 0, 1, 1);
  const unpack =
    (spans, target = other, offset = 256) =>
    () =>
      backend.unpackBlocks(Stream.compute, flag, target, offset, buffer, Uint32Array.from(spans), 192);
  expect(unpack([0, 192, 16_368, 16])).not.toThrow();
  for (const spans of [[], [0], Array(130).fill(16)]) expect(unpack(spans)).toThrow('1 to 64 spans');
  for (const spans of [
    [8, 16],
    [0, 24],
    [0, 0],
  ])
    expect(unpack(spans)).toThrow('a multiple of 16 bytes');
  expect(unpack([2 ** 32 - 16, 32])).toThrow('a span lies outside its buffer');
  expect(unpack([0, 208])).toThrow('longer than a block');
  expect(unpack([0, 16, 0, 16], other, 16_128)).toThrow('do not fit');
  expect(unpack([0, 16], other, 8)).toThrow('multiples of 16');
  expect(unpack([432, 32], buffer)).toThrow('overlaps the target');
  const check = (spans, sums) => () => backend.checkSpans(Stream.compute, flag, buffer, spans, sums);
  expect(check(Uint32Array.of(0, 16), new Uint32Array(2))).toThrow('one checksum for each span');
  expect(check([0, 16], new Uint32Array(1))).toThrow('spans must be a Uint32Array');
});
