// How a streamed stage is asked for, and what happens to its buffer when a read never returns.
import { afterEach, expect, test } from '@jest/globals';
import { DiskStages } from '../../../gpu-worker/weights/disk-stages.js';
import { open } from '../../helpers/cpu.js';

const LOST = { message: 'drive A: no answer for 30 s', isBufferLost: true };
const matrixOf = (name) => ({ name, file: '', offset: 0, bytes: 512, dtype: 'BF16', shape: [16, 16] });
const GROUPS = [0, 1].map((layer) => [matrixOf(`q${layer}`), matrixOf(`k${layer}`)]);

let backend;
afterEach(() => backend.close());

/** `faults` are the outcomes of the reads in turn; the reads after those succeed. */
function stagesWith(...faults) {
  const log = [];
  let buffers = 0;
  const link = {
    share: () => buffers++,
    unshare: (buffer) => log.push(`unshare ${buffer}`),
    read({ name, buffer, priority }) {
      log.push(`${priority} ${name} into ${buffer}`);
      return { ended: Promise.resolve(faults.shift()), promote: () => log.push(`promote ${name}`) };
    },
  };
  backend = open();
  return { log, stages: new DiskStages(backend, undefined, link, GROUPS, 1 << 16) };
}

const take = (stages, layer) => stages.take(layer, (tensor) => tensor);

test('a stage is read ahead as a prefetch, promoted when it is needed, and not read twice', async () => {
  const { log, stages } = stagesWith();
  stages.start(1);
  stages.need(1);
  expect(await take(stages, 1)).toHaveLength(2);
  expect(log).toEqual(['prefetch q1 into 0', 'prefetch k1 into 0', 'promote q1', 'promote k1']);
});

test('a buffer that a blocked read may still write to is replaced, and the whole stage is read again', async () => {
  const { log, stages } = stagesWith(undefined, LOST);
  stages.need(0);
  const [q, k] = await take(stages, 0);
  expect(log).toEqual(['demand q0 into 0', 'demand k0 into 0', 'unshare 0', 'demand q0 into 1', 'demand k0 into 1']);
  expect(q.buffer).toBe(k.buffer);
});

test('a stage that keeps losing buffers fails its pass, and the next pass gets a new one', async () => {
  const { log, stages } = stagesWith(...Array(6).fill(LOST));
  await expect(take(stages, 0)).rejects.toThrow(LOST.message);
  await take(stages, 1);
  expect(log.slice(-3)).toEqual(['unshare 2', 'prefetch q1 into 3', 'prefetch k1 into 3']);
});

test('an unpacked matrix that no drive can read fails its pass with the drive’s reason', async () => {
  const { stages } = stagesWith({ message: 'drive A: input/output error', isBufferLost: false });
  await expect(take(stages, 0)).rejects.toThrow('drive A: input/output error');
  expect(await take(stages, 0)).toHaveLength(2);
});
