import { afterEach, beforeEach, describe, expect, test } from '@jest/globals';
import { Arena } from '../../../gpu-worker/backend/arena.js';
import { Elementwise, Stream } from '../../../gpu-worker/backend/backend.js';
import { drain } from '../../../gpu-worker/backend/device.js';
import { Operations } from '../../../gpu-worker/backend/operations.js';
import { Recorder } from '../../../gpu-worker/backend/recorder.js';
import { open } from '../../helpers/cpu.js';
import { openStandIn } from '../../helpers/stand-in.js';

describe.each([
  ['the CPU', open],
  ['the stand-in GPU', openStandIn],
])('on %s', (_, openBackend) => {
  let backend, ops, recorder, x;
  const values = () => [...ops.download(x)];

  beforeEach(() => {
    backend = openBackend();
    ops = new Operations(backend, new Arena(backend, 4096));
    recorder = new Recorder(ops);
    x = ops.upload(Float32Array.of(1, 2), 1);
  });
  afterEach(() => backend.close());

  test('calls wait for the replay and keep their order, whichever reference to the backend makes them', () => {
    recorder.record(() => {
      ops.gate(Elementwise.add, x, x);
      backend.elementwise(Elementwise.multiply, x, x, x, 1, 1);
      backend.copyBytes(Stream.compute, x.buffer, x.offset, x.buffer, x.offset + 4, 4);
      expect(backend.info().maxBufferBytes).toBeGreaterThan(0);
    });
    expect(values()).toEqual([1, 2]);
    expect([recorder.replay(), recorder.replay()]).toEqual([true, false]);
    expect(values()).toEqual([16, 16]);
  });

  test('a recorded write has the values that its source had then', () => {
    const source = Float32Array.of(0, 5, 6).subarray(1);
    recorder.record(() => backend.write(x.buffer, x.offset, source));
    source.fill(9);
    recorder.replay();
    expect(values()).toEqual([5, 6]);
  });

  test.each([
    ['read', () => ops.download(x)],
    ['mark', () => drain(backend)],
    ['allocate', () => backend.allocate(4)],
    ['waitFor', () => backend.waitFor(Stream.compute, 0)],
  ])('%s is refused, and the backend is then as it was', (name, call) => {
    const work = () => (backend.fill(x, 7), call());
    expect(() => recorder.record(work)).toThrow(`${name} cannot be called while`);
    expect(recorder.hasRecording).toBe(false);
    ops.gate(Elementwise.add, x, x);
    expect(values()).toEqual([2, 4]);
  });
});
