// Several backends in one process, as the GPU workers of several devices open them.
import { describe, expect, test } from '@jest/globals';
import { allocateAligned } from '../../../drive-workers/slabs/aligned-memory.js';
import { Stream } from '../../../gpu-worker/backend/backend.js';
import { listGpus } from '../../../gpu-worker/backend/gpus.js';
import { addonPath, loadAddon } from '../../../support/addons.js';
import { open } from '../../helpers/cpu.js';
import { hasCuda } from '../../helpers/engine.js';
import { startNode, testIf } from '../../helpers/product.js';

const BYTES = 1 << 20;
const testOnCuda = testIf(hasCuda(), 'no CUDA device');

/** The slab's last word, after a trip through the device. */
function lastWordThrough(backend, slab) {
  const [buffer, word] = [backend.allocate(BYTES), new Uint32Array(1)];
  backend.copyBytes(Stream.transfer, buffer, 0, slab, 0, BYTES);
  backend.holdUntil(Stream.compute, backend.mark(Stream.transfer));
  backend.read(buffer, BYTES - 4, word);
  backend.free(buffer);
  return word[0];
}

/** Runs in a thread of its own: opens, wraps, computes and closes, again and again. The last backend is left open. */
function work({ Backend }, { ordinal, memory, factor }) {
  for (let round = 0; round < 4; round++) {
    const backend = new Backend({ threads: 2, ordinal, instructionSet: '' });
    const [slab, buffer, cols] = [backend.wrap(memory), backend.allocate(memory.length), memory.length / 4];
    const all = { buffer, offset: 0, type: 4, rows: 1, heads: 1, cols, rowStride: cols, headStride: cols };
    const factors = { ...all, buffer: backend.allocate(memory.length) };
    const result = new Float32Array(cols);
    for (let step = 1; step <= 10; step++) {
      backend.holdUntil(1, backend.mark(0));
      backend.copyBytes(1, buffer, 0, slab, 0, memory.length);
      backend.fill(factors, factor * step);
      backend.holdUntil(0, backend.mark(1));
      backend.elementwise(1, all, all, factors, 1, 1);
      backend.read(buffer, 0, result);
      if (result.some((value) => value !== 3 * factor * step)) throw new Error(`round ${round}, step ${step} is wrong`);
    }
    if (backend.memory().unpinnedBytes) throw new Error('the memory is not pinned');
    if (round < 3) backend.close();
  }
}

describe.each(hasCuda() ? ['cpu', 'cuda'] : ['cpu'])('on %s', (name) => {
  /** Every GPU in turn, so that a machine with two tries both. */
  const ordinalOf = (index) => (name === 'cuda' ? index % listGpus().length : 0);

  test('one backend goes on using shared memory after another has closed', () => {
    const memory = allocateAligned(BYTES).fill(1);
    const backends = [0, 1, 2].map((index) => open(name, { ordinal: ordinalOf(index) }));
    const slabs = backends.map((backend) => backend.wrap(memory));
    for (const [index, backend] of backends.entries()) {
      memory.fill(index + 1);
      for (let other = index; other < backends.length; other++) {
        expect(lastWordThrough(backends[other], slabs[other])).toBe(0x01010101 * (index + 1));
      }
      expect(backend.memory().unpinnedBytes).toBeUndefined();
      backend.close();
    }
  });

  test('threads open, compute from one slab and close, all at once', async () => {
    const source = `(${work.toString()})(require(${JSON.stringify(addonPath(name))}), require('worker_threads').workerData)`;
    const script = `
      const whole = new Uint8Array(new SharedArrayBuffer(${BYTES + 16_384}));
      const gap = require(${JSON.stringify(addonPath('io'))}).bytesToAlignment(whole, 16384);
      new Float32Array(whole.buffer, gap, ${BYTES / 4}).fill(3);
      for (const [index, ordinal] of ${JSON.stringify([0, 1, 2].map(ordinalOf))}.entries()) {
        const memory = whole.subarray(gap, gap + ${BYTES});
        const workerData = { ordinal, memory, factor: index + 1 };
        new (require('worker_threads').Worker)(${JSON.stringify(source)}, { eval: true, workerData }).on('exit', console.log);
      }`;
    expect(await startNode(['-e', script]).exited).toMatchObject({ code: 0, stdout: '0\n0\n0\n', stderr: '' });
  });
});

testOnCuda('shared memory counts once against the pinning limit, and for as long as any backend has it', () => {
  const [first, second] = [0, 1].map(() => open('cuda', { pinLimitBytes: BYTES }));
  const [shared, other] = [allocateAligned(2 * BYTES).subarray(0, BYTES), allocateAligned(BYTES)];
  first.wrap(shared);
  const part = second.wrap(shared.subarray(16_384));
  expect(second.memory().unpinnedBytes).toBeUndefined();
  expect(() => second.wrap(new Uint8Array(shared.buffer, shared.byteOffset + 16_384, BYTES))).toThrow('overlaps');
  first.close();
  const unpinned = second.wrap(other);
  expect(second.memory().unpinnedBytes).toBe(BYTES);
  for (const buffer of [unpinned, part]) second.free(buffer);
  second.wrap(other);
  expect(second.memory().unpinnedBytes).toBeUndefined();
  second.close();
});

testOnCuda('the list of GPUs names each as its backend does', () => {
  const [listed] = listGpus();
  const backend = open('cuda');
  const { description, uuid, architecture, integrated } = backend.info();
  expect({ ...listed }).toEqual({
    ordinal: 0,
    description,
    uuid,
    architecture,
    integrated,
    totalBytes: expect.any(Number),
  });
  expect(`${uuid} ${architecture}`).toMatch(/^GPU-[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12} sm_\d+$/);
  backend.close();
});

test('the CPU is no GPU', () => {
  const backend = open();
  expect(backend.info()).not.toHaveProperty('uuid');
  expect(loadAddon('cpu').gpus()).toHaveLength(0);
  backend.close();
});
