import { afterAll, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { allocateAligned } from '../../../drive-workers/slabs/aligned-memory.js';
import { ElementType, Elementwise, Stream } from '../../../gpu-worker/backend/backend.js';
import { matrix, splitHeads } from '../../../gpu-worker/backend/tensor.js';
import { open } from '../../helpers/cpu.js';
import { hasCuda } from '../../helpers/engine.js';
import { testIf } from '../../helpers/product.js';

const BYTES = 1 << 16;
const backend = open();
afterAll(() => backend.close());

// The buffer is the middle third of this memory, so a write beyond it shows.
const memory = allocateAligned(3 * BYTES);
const buffer = backend.wrap(memory.subarray(BYTES, 2 * BYTES));
const at = (place, rows, heads, cols, type) =>
  splitHeads(matrix(buffer, place * 4096, rows, heads * cols, type), heads);
const job = (outputs, pieces = [{ buffer, offset: 8192, blocks: 51 }]) => ({
  pieces,
  outputs: Int32Array.from(outputs),
});

const keyRun = (row, rows, keys = at(2, 6, 1, 32)) => ({ row, rows, keys });
const KEY_RUNS = [keyRun(0, 1), keyRun(1, 2)];

/** One good call of each operation, by the names of its arguments. */
const CALLS = {
  write: { buffer, offset: 8, source: new Uint8Array(100) },
  read: { buffer, offset: 8, target: new Uint8Array(100) },
  copyBytes: { stream: Stream.compute, target: buffer, targetOffset: 0, source: buffer, sourceOffset: 512, bytes: 100 },
  waitFor: { stream: Stream.compute, mark: 0 },
  holdUntil: { stream: Stream.compute, mark: 0 },
  reached: { stream: Stream.transfer, mark: 0 },
  fill: { out: at(0, 3, 2, 5), value: 1 },
  copy: { out: at(0, 3, 2, 5), x: at(1, 3, 2, 5) },
  copyEach: { copies: [{ out: at(0, 3, 2, 5), x: at(1, 3, 2, 5) }] },
  elementwise: { kind: Elementwise.situ, out: at(0, 3, 2, 5), a: at(1, 3, 2, 5), b: at(2, 3, 2, 5), gate: 4, up: 25 },
  rmsNorm: { out: at(0, 3, 2, 5), x: at(1, 3, 2, 5), weight: at(2, 1, 1, 5), epsilon: 1e-5 },
  matmul: {
    out: at(0, 3, 2, 5),
    x: at(1, 3, 2, 16),
    weights: at(2, 5, 2, 16, ElementType.i8),
    scales: at(3, 5, 2, 1),
    accumulate: true,
  },
  depthMix: { out: at(0, 3, 1, 5), sources: at(1, 3, 2, 5), query: at(2, 1, 1, 5), epsilon: 1e-5 },
  shortConv: { out: at(0, 2, 1, 5), x: at(1, 2, 1, 5), taps: at(2, 5, 1, 4), history: at(3, 3, 1, 5) },
  deltaScan: {
    ...Object.fromEntries(['out', 'q', 'k', 'v', 'forget'].map((name, place) => [name, at(place, 3, 2, 32)])),
    beta: at(5, 3, 2, 1),
    bias: at(6, 1, 2, 32),
    rate: at(7, 1, 2, 1),
    state: at(8, 2, 32, 32),
    lowerBound: -5,
  },
  attend: {
    out: at(0, 3, 4, 16),
    q: at(1, 3, 4, 32),
    keys: at(2, 5, 2, 32),
    values: at(3, 5, 2, 16),
    scale: 1,
    causal: true,
  },
  layerNorm: { out: at(0, 3, 2, 5), x: at(1, 3, 2, 5), weight: at(2, 1, 1, 5), bias: at(3, 1, 1, 5), epsilon: 1e-5 },
  selectKeys: { ids: at(0, 3, 1, 4), q: at(1, 3, 2, 16), weights: at(2, 3, 2, 1), keys: at(3, 6, 1, 16) },
  attendSelected: {
    out: at(0, 3, 4, 16),
    q: at(1, 3, 4, 32),
    keys: at(2, 5, 1, 32),
    values: at(3, 5, 1, 16),
    ids: at(4, 3, 1, 2),
    scale: 1,
  },
  attendRuns: { out: at(0, 3, 4, 16), q: at(1, 3, 4, 32), runs: KEY_RUNS, scale: 1 },
  selectKeysRuns: { ids: at(0, 3, 1, 5), q: at(1, 3, 2, 32), weights: at(3, 3, 2, 1), runs: KEY_RUNS },
  attendSelectedRuns: { out: at(0, 3, 4, 16), q: at(1, 3, 4, 32), runs: KEY_RUNS, ids: at(4, 3, 1, 2), scale: 1 },
  rotate: { x: at(0, 3, 2, 6), turns: at(1, 3, 2, 3), adjacent: true },
  route: { ids: at(0, 3, 1, 2), shares: at(1, 3, 1, 2), logits: at(2, 3, 1, 7), bias: at(3, 1, 1, 7), scaling: 1 },
  experts: { out: at(0, 3, 2, 32), x: at(1, 3, 1, 32), jobs: [job([0, 5])], inner: 32, gate: 4, up: 25 },
  combine: { out: at(0, 3, 1, 5), outputs: at(1, 3, 2, 5), shares: at(2, 3, 1, 2) },
  argmax: { out: at(0, 3, 1, 3), x: at(1, 3, 1, 7) },
};

const call = (name, changes = {}) => backend[name](...Object.values({ ...CALLS[name], ...changes }));
const oneLine = (name) => new RegExp(`^${name}: [^\\n]{8,160}$`);

const ARGUMENTS = Object.entries(CALLS).flatMap(([name, values]) =>
  Object.entries(values).map(([key, value]) => ({ name, key, value })),
);
const TENSORS = ARGUMENTS.filter(({ value }) => value.rowStride);
const check = (...args) => fc.assert(fc.property(...args), { seed: 3, numRuns: 1500 });

test.each(Object.keys(CALLS))('%s takes good arguments, and refuses each one missing or of the wrong kind', (name) => {
  expect(() => call(name)).not.toThrow();
  for (const key of Object.keys(CALLS[name])) {
    for (const wrong of [undefined, null, '1', 1n, {}, () => 1, Symbol('wrong')]) {
      expect(() => call(name, { [key]: wrong })).toThrow(oneLine(name));
    }
  }
});

test('no field of any tensor may be anything but a whole number in range', () => {
  const field = fc.constantFrom(...Object.keys(at(0, 1, 1, 1)).filter((key) => key !== 'packing'));
  const wrong = fc.constantFrom(-1, 0.5, NaN, Infinity, 2 ** 53, 2 ** 64, -(2 ** 63), '4', null, undefined, 4n, [4]);
  check(fc.constantFrom(...TENSORS), field, wrong, ({ name, key, value }, changed, to) => {
    expect(() => call(name, { [key]: { ...value, [changed]: to } })).toThrow(
      new RegExp(`^${name}: ${key}\\.${changed} `),
    );
  });
});

test('every dimension of every tensor is tied to the others', () => {
  const free = [
    'rotate x heads',
    'depthMix sources heads',
    'experts out heads',
    'argmax x cols',
    'selectKeys keys rows',
    'attendSelected ids cols',
    'attendSelectedRuns ids cols',
  ];
  for (const { name, key, value } of TENSORS.filter(({ name }) => name !== 'fill')) {
    for (const dimension of ['rows', 'heads', 'cols']) {
      if (free.includes(`${name} ${key} ${dimension}`)) continue;
      const grown = { ...value, [dimension]: value[dimension] + 1, headStride: 48 };
      expect(() => call(name, { [key]: { ...grown, rowStride: grown.heads * 48 } })).toThrow(oneLine(name));
    }
  }
});

test('a view is taken exactly when it ends inside its buffer, however large its numbers', () => {
  const stride = fc.oneof(
    fc.nat(9000),
    fc.maxSafeNat(),
    fc.nat(52).map((power) => 2 ** power),
  );
  const size = fc.integer({ min: 1, max: 5 });
  check(size, size, size, stride, stride, fc.nat(BYTES / 4), (rows, heads, cols, rowStride, headStride, word) => {
    const x = { ...at(0, rows, heads, cols), offset: 4 * (word + 1), rowStride, headStride };
    const end = BigInt(rows - 1) * BigInt(rowStride) + BigInt(heads - 1) * BigInt(headStride) + BigInt(cols + word + 1);
    const copy = expect(() => backend.copy(at(0, rows, heads, cols), x));
    if (end * 4n > BYTES)
      copy.toThrow(/^copy: x.offset is \d+, and \d+ bytes from there do not fit a buffer of 65536$/);
    else copy.not.toThrow();
  });
});

test('whatever one number is changed to, the call is refused in one line or stays inside the buffer', () => {
  const number = fc.oneof(
    fc.nat(70),
    fc.nat(BYTES + 64),
    fc.nat(40).map((power) => 2 ** power),
  );
  const field = fc.constantFrom('offset', 'rows', 'heads', 'cols', 'rowStride', 'headStride', 'type');
  memory.fill(0x3c);
  check(fc.constantFrom(...ARGUMENTS), field, number, ({ name, key, value }, changed, to) => {
    try {
      call(name, { [key]: value.rowStride ? { ...value, [changed]: to } : to });
    } catch (error) {
      expect(error.message).toMatch(oneLine(name));
    }
  });
  const outside = Buffer.concat([memory.subarray(0, BYTES), memory.subarray(2 * BYTES)]);
  expect(outside.equals(Buffer.alloc(2 * BYTES, 0x3c))).toBe(true);
});

const piece = (offset, blocks) => ({ buffer, offset, blocks });

test.each([
  ['write', { offset: BYTES - 99 }, 'do not fit'],
  ['read', { target: new Float64Array(BYTES / 8) }, 'do not fit'],
  ['read', { buffer: 999 }, 'names no live buffer'],
  ['copyBytes', { sourceOffset: 99 }, 'overlap'],
  ['copyBytes', { bytes: 2 ** 53 - 1 }, 'do not fit'],
  ['copyBytes', { stream: 3 }, 'stream must be a whole number from 0 to 2'],
  ['waitFor', { mark: 1e6 }, 'mark must be'],
  ['holdUntil', { mark: 1e6 }, 'mark must be'],
  ['holdUntil', { ofStream: 3 }, 'ofStream must be a whole number from 0 to 2'],
  ['holdUntil', { mark: 1, ofStream: Stream.download }, 'mark must be a whole number from 0 to 0'],
  ['reached', { mark: 1e6 }, 'mark must be'],
  ['fill', { out: { ...at(0, 3, 2, 5), offset: 2 } }, 'multiples of 4 bytes'],
  ['fill', { out: { ...at(0, 3, 2, 5), rowStride: 9 } }, 'must not overlap'],
  ['fill', { out: at(0, 3, 2, 6, ElementType.bf16) }, 'must be f32'],
  ['copy', { x: at(0, 3, 2, 5) }, 'out must not be x'],
  ['copyEach', { copies: [{ out: at(0, 3, 2, 5), x: at(0, 3, 2, 5) }] }, 'out must not be x'],
  ['copyEach', { copies: [{ out: at(0, 3, 2, 5), x: at(1, 2, 2, 5) }] }, 'x is [2, 2, 5] but must be [3, 2, 5]'],
  ['copyEach', { copies: [{ out: at(0, 3, 2, 5), x: { ...at(1, 3, 2, 5), rowStride: 0 } }] }, 'x must be contiguous'],
  ['copyEach', { copies: [{ out: at(16, 3, 2, 5), x: at(1, 3, 2, 5) }] }, 'do not fit'],
  ['copyEach', { copies: [{ out: at(0, 3, 2, 5) }] }, 'x must be a tensor'],
  ['elementwise', { kind: 7 }, 'kind must be'],
  ['elementwise', { gate: 0 }, 'above 0'],
  ['rmsNorm', { epsilon: NaN }, 'finite'],
  ['matmul', { x: at(1, 3, 2, 24), weights: at(2, 5, 2, 24, ElementType.i8) }, 'multiple of 16'],
  ['matmul', { weights: at(2, 5, 2, 16) }, 'bf16 or i8'],
  ['matmul', { weights: at(2, 5, 2, 16, ElementType.bf16) }, 'null for bf16'],
  ['depthMix', { sources: { ...at(1, 3, 129, 5), rowStride: 0 } }, 'at most 128'],
  ['shortConv', { taps: at(2, 5, 1, 9), history: at(3, 8, 1, 5) }, '2 to 8'],
  ['deltaScan', { out: at(0, 3, 2, 48) }, '32, 64 or 128'],
  ['deltaScan', { state: { ...at(8, 2, 32, 32), rowStride: 2048 } }, 'contiguous'],
  ['attend', { keys: at(2, 2, 2, 32), values: at(3, 2, 2, 16) }, 'a key for every query'],
  ['attend', { keys: at(2, 5, 3, 32), values: at(3, 5, 3, 16) }, 'multiple of the heads'],
  ['attend', { q: at(1, 3, 4, 592), keys: at(2, 5, 2, 592) }, 'at most 576'],
  ['attend', { out: at(0, 3, 4, 528), values: at(3, 5, 2, 528) }, 'at most 512'],
  ['attend', { q: { ...at(1, 3, 4, 32), offset: 4100 } }, 'multiples of 16 bytes'],
  ['attendRuns', { out: at(0, 3, 4, 48) }, 'no more columns than q'],
  ['attendRuns', { runs: [keyRun(1, 1), keyRun(1, 1)] }, 'runs.row must be'],
  ['attendRuns', { runs: [keyRun(2, 2)] }, 'runs.rows must be a whole number from 1 to 1'],
  ['attendRuns', { runs: [keyRun(0, 3, at(2, 2, 1, 32))] }, 'a key for each of its rows'],
  ['attendRuns', { runs: [keyRun(0, 1, at(2, 6, 1, 16))] }, 'keys is [6, 1, 16] but must be [6, 1, 32]'],
  ['attendRuns', { runs: [keyRun(0, 1, at(15, 33, 1, 32))] }, 'do not fit'],
  ['attendRuns', { runs: [keyRun(0, 1, { ...at(2, 6, 1, 32), offset: 8196 })] }, 'multiples of 16 bytes'],
  ['attendRuns', { runs: [keyRun(0, 1), keyRun(1, 1, { ...at(2, 6, 1, 32), rowStride: 48 })] }, 'one rowStride'],
  ['selectKeysRuns', { runs: [keyRun(0, 3)] }, 'as many keys as it selects'],
  ['rotate', { x: at(0, 3, 2, 7) }, 'even'],
  ['route', { ids: at(0, 3, 1, 8), shares: at(1, 3, 1, 8) }, 'no more than logits'],
  ['route', { logits: at(2, 3, 1, 4097), bias: at(3, 1, 1, 4097) }, 'at most 4096'],
  ['experts', { inner: 48 }, 'multiples of 32'],
  ['experts', { jobs: [job([6])] }, 'outside out'],
  ['experts', { jobs: [job([-1])] }, 'outside out'],
  ['experts', { jobs: [job([1]), job([2, 1])] }, 'named twice'],
  ['experts', { jobs: [{ ...job([]), outputs: [0] }] }, 'Int32Array'],
  ['experts', { jobs: [job([0], [])] }, '51 blocks'],
  ['experts', { jobs: [job([0], [piece(0, 50)])] }, '51 blocks'],
  ['experts', { jobs: [job([0], [piece(0, 51), piece(0, 1)])] }, '51 blocks'],
  ['experts', { jobs: [job([0], [piece(0, 30), piece(0, 22)])] }, 'from 1 to 21'],
  ['experts', { jobs: [job([0], [piece(BYTES - 51 * 32 + 4, 51)])] }, 'do not fit'],
  ['experts', { jobs: [job([0], [piece(2, 51)])] }, 'multiple of 4'],
])('%s refuses case %#', (name, changes, cause) => {
  expect(() => call(name, changes)).toThrow(cause);
});

test('runs must ascend within the rows, and each have a contiguous state of its own', () => {
  const { out, x, taps, history: state } = CALLS.shortConv;
  const other = { ...state, offset: state.offset + 60 };
  const runOf = (row, rows, own) => ({ row, rows, state: own });
  const convolve = (runs) => () => backend.shortConvRuns(out, x, taps, runs);
  expect(convolve([runOf(0, 1, other), runOf(1, 1, state)])).not.toThrow();
  expect(convolve([runOf(0, 3, state)])).toThrow('shortConvRuns: runs.rows must be a whole number from 1 to 2');
  expect(convolve([runOf(1, 1, state), runOf(0, 1, other)])).toThrow('runs.row must be');
  expect(convolve([runOf(0, 1, other), runOf(1, 1, { ...state, offset: state.offset + 4 })])).toThrow('share a state');
  expect(convolve([runOf(0, 1, { ...state, rowStride: 8 })])).toThrow('state must be contiguous');
  expect(convolve([runOf(0, 1, { ...state, rows: 2 })])).toThrow('state is [2, 1, 5] but must be [3, 1, 5]');
  expect(convolve([runOf(0, 1, { ...state, offset: BYTES })])).toThrow('do not fit');
  expect(convolve([{ ...runOf(0, 1, state), readOnly: 1 }])).toThrow('runs.readOnly must be true or false');
  for (const wrong of [null, [null], [{}]]) expect(convolve(wrong)).toThrow(oneLine('shortConvRuns'));
});

describe('buffers', () => {
  test('a freed handle stays dead', () => {
    const handle = backend.allocate(64);
    backend.free(handle);
    expect(backend.allocate(64)).not.toBe(handle);
    expect(() => backend.fill(matrix(handle, 0, 1, 1), 0)).toThrow('fill: out.buffer names no live buffer');
    expect(() => backend.free(handle)).toThrow('free: the handle names no live buffer');
  });

  test('a getter cannot free a buffer that has passed its checks', () => {
    const out = matrix(backend.allocate(64), 0, 1, 4);
    const x = Object.defineProperty(at(0, 1, 1, 4), 'cols', { get: () => backend.free(out.buffer) });
    expect(() => backend.copy(out, x)).toThrow('free: another call is still reading its arguments');
    expect(() => backend.fill(out, 0)).not.toThrow();
  });

  test('sizes and alignment are checked', () => {
    for (const bytes of [0, -1, 1.5, 2 ** 50]) expect(() => backend.allocate(bytes)).toThrow(oneLine('allocate'));
    expect(() => backend.wrap(memory.subarray(4, 16388))).toThrow('multiples of 16 KiB');
    expect(() => backend.wrap(memory.subarray(0, 100))).toThrow('multiples of 16 KiB');
    expect(() => backend.wrap(new Uint8Array(16384))).toThrow('SharedArrayBuffer');
  });

  testIf(hasCuda(), 'no CUDA device')('a device with its own memory gets the stricter promises', () => {
    const cuda = open('cuda');
    const [host, own] = [cuda.wrap(allocateAligned(BYTES)), cuda.allocate(BYTES)];
    const [out, x] = [matrix(own, 0, 1, 32), matrix(own, 128, 1, 32)];
    const experts = (...pieces) =>
      cuda.experts(
        out,
        x,
        [
          job(
            [0],
            pieces.map((part) => ({ ...part, buffer: own })),
          ),
        ],
        32,
        4,
        25,
      );
    expect(() => cuda.fill(matrix(host, 0, 1, 4), 0)).toThrow('can only copy');
    expect(() => cuda.matmul(out, x, matrix(own, 260, 32, 32, ElementType.bf16), null, false)).toThrow('16 bytes');
    expect(() => experts(piece(256, 1), piece(512, 50))).toThrow('one piece');
    expect(() => experts(piece(260, 51))).toThrow('multiple of 16');
    const check = (offset, blockBytes, count) =>
      cuda.checkBlocks(Stream.compute, matrix(own, 0, 1, 1), own, offset, blockBytes, new Uint32Array(count));
    expect(() => check(256, 192, 51)).not.toThrow();
    expect(() => check(260, 192, 51)).toThrow('multiples of 16');
    expect(() => check(256, 192, 65)).toThrow('1 to 64');
    expect(() => check(256, 2048, 51)).toThrow('do not fit');
    cuda.close();
  });
});
