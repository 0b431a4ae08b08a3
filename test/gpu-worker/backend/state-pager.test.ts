// The order in which the pager queues its copies, and that any pacing brings every record through every layer.
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Arena } from '../../../gpu-worker/backend/arena.js';
import { Elementwise, Stream } from '../../../gpu-worker/backend/backend.js';
import { PagedState } from '../../../gpu-worker/models/k3/paged-state.js';
import { StatePager } from '../../../gpu-worker/models/k3/state-pager.js';
import { openStandIn, STREAM_ORDERS } from '../../helpers/stand-in.js';

const SHAPE = { kdaLayers: 3, kdaFloats: 64, inputFloats: 4, journalRows: 1 };
const LAYERS = [0, 1, 2];
const noReplay = () => {};

function beginPass(backend, sequences) {
  const states = Array.from({ length: sequences }, () => new PagedState(backend, SHAPE));
  const cells = states.flatMap((state) =>
    LAYERS.map((layer) => new Float32Array(state.host.memory.buffer, state.hostMemory(layer).byteOffset, 1)),
  );
  for (const [index, cell] of cells.entries()) cell[0] = index + 1;
  const arena = new Arena(backend, 1 << 16);
  const visits = states.map((state) => ({ state, advances: true, journalRows: 0 }));
  return { states, cells, arena, pager: new StatePager(backend, arena, visits, noReplay) };
}

test('records move in step with the experts, and none goes ahead of the first', () => {
  const backend = openStandIn({ order: 'late' });
  const { pager } = beginPass(backend, 40);
  const copies = [0, 0, 0];
  const { copyBytes } = backend;
  backend.copyBytes = (stream, ...rest) => (copies[stream]++, copyBytes(stream, ...rest));
  const moved = () => [copies[Stream.download], copies[Stream.transfer]];

  pager.visit(0, noReplay);
  expect(moved()).toEqual([0, 0]);
  const steps = Array.from({ length: 8 }, () => (pager.advance(1 / 8), moved().join(' down, ')));
  expect(steps).toEqual([
    ...['7 down, 0', '13 down, 7', '19 down, 13', '25 down, 19'],
    ...['32 down, 25', '38 down, 32', '40 down, 38', '40 down, 40'],
  ]);
  pager.visit(1, noReplay);
  expect(copies).toEqual([0, 40, 40]);
  backend.close();
});

test('however much of an exchange the experts have carried, each layer of each sequence is advanced once', () => {
  const shares = fc.array(fc.double({ min: 0, max: 0.6, noNaN: true }), { maxLength: 6 });
  const pacings = fc.tuple(shares, shares, shares);
  const property = fc.property(
    fc.integer({ min: 1, max: 20 }),
    pacings,
    fc.constantFrom(...STREAM_ORDERS),
    (sequences, pacing, order) => {
      const backend = openStandIn({ order });
      const { states, cells, arena, pager } = beginPass(backend, sequences);
      const double = (memory) => backend.elementwise(Elementwise.add, memory, memory, memory, 1, 1);
      for (const layer of LAYERS) {
        pager.visit(layer, () => states.forEach((state) => double(state.memory())));
        for (const share of pacing[layer]) pager.advance(share);
      }
      StatePager.settle(backend, arena, states[0], noReplay);
      expect(cells.map(([value]) => value)).toEqual(cells.map((_, index) => 2 * (index + 1)));
      backend.close();
    },
  );
  fc.assert(property, { seed: 5, numRuns: 60 });
});
