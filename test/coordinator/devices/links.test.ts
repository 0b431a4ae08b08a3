// What each device is asked to do, and when: idle links upload ahead, and little crosses at a hand-over.
import { expect, test } from '@jest/globals';
import { Devices } from '../../../coordinator/devices/devices.js';
import { Relay } from '../../../coordinator/devices/relay.js';
import { RangeReader } from '../../../drive-workers/sources/range-reader.js';
import { K3Weights } from '../../../gpu-worker/models/k3/weights.js';
import { WeightLoader } from '../../../gpu-worker/weights/loader.js';
import { MatrixReader } from '../../../gpu-worker/weights/matrix-reader.js';
import { openCheckpoint } from '../../../model/checkpoint.js';
import { K3_ODD } from '../../helpers/product.js';
import { openStandIn } from '../../helpers/stand-in.js';

const { config, spine } = await openCheckpoint(K3_ODD);

/** A relay over workers that only note their calls, each as "device method detail". */
async function notedRelay(deviceOf) {
  const calls = [];
  const detailOf = (first) => (first?.layer === undefined ? [first].filter(Number.isInteger) : [first.firstEntry]);
  const workerOf = (device) => ({
    k3: new Proxy(
      {},
      { get: (_, name) => async (first) => void calls.push([device, name, ...detailOf(first)].join(' ')) },
    ),
  });
  const devices = new Devices([...new Set(deviceOf)].map(workerOf), config, { deviceOf, chunkRows: 8 });
  const relay = new Relay(devices);
  await relay.beginPass([{ ids: [1] }]);
  return { relay, calls, devices };
}

test('on one device each step is sent at once, and nothing else is', async () => {
  const { relay, calls } = await notedRelay(Array(7).fill(0));
  const steps = [relay.attendAndRoute(1), relay.guessRoutes(2), relay.applyExperts(1), relay.finishPass()];
  expect(calls).toEqual(['0 beginPass', '0 attendAndRoute 1', '0 guessRoutes 2', '0 applyExperts 1', '0 finishPass']);
  await Promise.all(steps);
});

test('a device is sent only the depth entries that it lacks, and uploads ahead whenever the pass is elsewhere', async () => {
  const { relay, calls, devices } = await notedRelay([0, 1, 1, 1, 0, 0, 1]);
  for (const layer of [1, 4, 6]) await Promise.all([relay.attendAndRoute(layer), relay.guessRoutes(layer + 1)]);
  await relay.finishPass();
  expect(calls).toEqual([
    ...['0 beginPass', '1 prefetchFrom 0', '1 beginPass'],
    ...['0 send 0', '1 receive 0', '0 prefetchFrom 1', '1 attendAndRoute 1', '1 guessRoutes 2'],
    ...['1 send 1', '0 receive 1', '1 prefetchFrom 4', '0 attendAndRoute 4', '0 guessRoutes 5'],
    ...['0 send 2', '1 receive 2', '0 prefetchFrom 6', '1 attendAndRoute 6', '1 guessRoutes 7'],
    ...['1 send 2', '0 receive 2', '1 leavePass', '1 prefetchFrom 7', '0 finishPass'],
  ]);
  // Blocks are three layers long, so these hand-overs carry 2, 2, 1 and 2 entries.
  expect(devices.usage.map(({ handOverBytes }) => handOverBytes / 4 / config.hidden)).toEqual([4, 3]);
});

test('a streamed layer is uploaded whole before its turn, and the next one only after its experts', async () => {
  const [backend, reader] = [openStandIn(), new RangeReader()];
  const loader = new WeightLoader(backend, new MatrixReader(reader));
  const share = { layers: [1, 3, 5], isFirst: false };
  const weights = await K3Weights.load(
    { backend, loader, link: { poll() {} }, config, spine, share },
    Array(7).fill('ram'),
  );
  const { copyBytes } = backend;
  let uploads = 0;
  backend.copyBytes = (...copy) => (uploads++, copyBytes(...copy));
  for (const [after, layer] of [
    [0, 1],
    [2, 3],
    [4, 5],
    [6, 1],
  ]) {
    weights.prefetchFrom(after);
    expect(uploads).toBeGreaterThan(0);
    uploads = 0;
    for (const stage of ['attention', 'mlp']) await weights.acquire(layer, stage);
    expect(uploads).toBe(0);
  }
  backend.close();
  reader.close();
});
