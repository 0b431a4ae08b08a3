// A mutation test of the fences between a device's two streams and the host. Each scenario passes on the stand-in GPU in
// every order of its streams, and each fence in the GPU worker's source makes one of them fail when it is skipped.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { afterAll, describe, expect, test } from '@jest/globals';
import { blockChecksums } from '../../bench/drives/aliased-experts.js';
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { Arena } from '../../gpu-worker/backend/arena.js';
import { Elementwise, Stream } from '../../gpu-worker/backend/backend.js';
import { drain } from '../../gpu-worker/backend/device.js';
import { Operations } from '../../gpu-worker/backend/operations.js';
import { matrix } from '../../gpu-worker/backend/tensor.js';
import { ExpertRunner } from '../../gpu-worker/experts/expert-runner.js';
import { LandingBoard } from '../../gpu-worker/experts/landing-board.js';
import { HandOverBuffer } from '../../gpu-worker/hand-over.js';
import { PagedState } from '../../gpu-worker/models/k3/paged-state.js';
import { StatePager } from '../../gpu-worker/models/k3/state-pager.js';
import { StageWeights } from '../../gpu-worker/models/vision/weights.js';
import { K3Session } from '../../gpu-worker/session.js';
import { WeightLoader } from '../../gpu-worker/weights/loader.js';
import { MatrixReader } from '../../gpu-worker/weights/matrix-reader.js';
import { StageStream } from '../../gpu-worker/weights/stage-stream.js';
import { packageRoot } from '../../support/package-root.js';
import { scratchFolder } from '../helpers/product.js';
import { openStandIn, STREAM_ORDERS } from '../helpers/stand-in.js';

const ITEM_BYTES = 51 * 256;
const upTo = (count) => Array.from({ length: count }, (_, index) => index);

/** Item n is a matrix or an expert whose every byte is n + 1. */
const itemBytes = (item) => new Uint8Array(ITEM_BYTES).fill(item + 1);

/** Queues work that reads items where they lie, and later says which item each read saw. */
function observer(backend) {
  const seen = backend.allocate(256);
  let reads = 0;
  return {
    use: ({ buffer, offset }) => backend.copyBytes(Stream.compute, seen, 4 * reads++, buffer, offset, 4),
    items() {
      const words = new Uint32Array(reads);
      backend.read(seen, 0, words);
      return Array.from(words, (word) => (word & 0xff) - 1);
    },
  };
}

const reader = new RangeReader();
afterAll(() => reader.close());
const folder = scratchFolder();
for (const item of upTo(4)) writeFileSync(join(folder, `${item}`), itemBytes(item));
const matrices = upTo(4).map((item) => ({
  file: join(folder, `${item}`),
  offset: 0,
  bytes: ITEM_BYTES,
  dtype: 'BF16',
  shape: [51, 128],
}));

const loaderOn = (backend) => new WeightLoader(backend, new MatrixReader(reader));

async function loadMatrices(backend) {
  const { use, items } = observer(backend);
  (await loaderOn(backend).onDevice(matrices)).tensors.forEach(use);
  expect(items()).toEqual(upTo(4));
}

/** Drives that answer at once, which leaves the device no time to finish with a buffer by luck. */
function instantDrives() {
  const buffers = [];
  return {
    share: (memory) => buffers.push(memory) - 1,
    unshare() {},
    poll() {},
    read({ name, buffer, offset }) {
      buffers[buffer].set(itemBytes(name), offset);
      return { ended: Promise.resolve(), promote() {} };
    },
  };
}

/** One pass through four layers, after which their host memory goes back to the system. */
const streamStages =
  (...tiers) =>
  async (backend) => {
    const { use, items } = observer(backend);
    const { wrap } = backend;
    const hostMemory = [];
    backend.wrap = (memory) => (hostMemory.push(memory), wrap(memory));
    const stages = matrices.map((location, name) => [{ ...location, name }]);
    const stream = new StageStream(backend, loaderOn(backend), instantDrives(), stages);
    stream.evict(tiers);
    await stream.load();
    for (const layer of upTo(4)) {
      (await stream.acquire(layer)).forEach(use);
      if (layer < 3) stream.prefetchFrom(layer + 1);
    }
    await stream.settle();
    stream.evict(Array(4).fill('vram'));
    for (const memory of hostMemory) memory.fill(0);
    expect(items()).toEqual(upTo(4));
  };

/** A layer of experts that have all landed. `damaged` has wrong checksums. */
function landedLayer(backend, experts, damaged = -1) {
  const slab = allocateAligned(experts * ITEM_BYTES);
  const board = LandingBoard.create(experts);
  for (const job of upTo(experts)) {
    slab.set(itemBytes(job), job * ITEM_BYTES);
    const unchecked = [...blockChecksums(itemBytes(job === damaged ? job + 1 : job))];
    board.post({ job, pieces: [{ slab: 0, offset: job * ITEM_BYTES, blocks: 51, unchecked }] });
  }
  const geometry = { blockBytes: 256, expertBytes: ITEM_BYTES };
  const orders = upTo(experts).map((job) => ({ outputs: Int32Array.of(job) }));
  return { slab, board, orders, runner: new ExpertRunner(backend, geometry, board, [slab]) };
}

/** More experts than the upload ring holds, whose slab slots are overwritten as soon as they are reported free. */
function runExperts(backend) {
  const { use, items } = observer(backend);
  const { slab, orders, runner } = landedLayer(backend, 40);
  const onConsumed = (jobs) => jobs.forEach((job) => slab.fill(0, job * ITEM_BYTES, (job + 1) * ITEM_BYTES));
  runner.run(orders, (jobs) => jobs.forEach(({ pieces }) => use(pieces[0])), { onConsumed });
  expect(items()).toEqual(upTo(40));
}

/** An expert is staged and used, and then written back from the slot that the next one is staged in. */
const writeBack = (isSlotReused) => (backend) => {
  const { use, items } = observer(backend);
  const { slab, board, orders, runner } = landedLayer(backend, 3);
  const inSlab = (item) => [{ slab: 0, offset: item * ITEM_BYTES, blocks: 51 }];
  const run = (order) => runner.run([{ ...orders[0], ...order }], ([{ pieces }]) => use(pieces[0]));
  board.clear();
  board.post({ job: 0, pieces: inSlab(0) });
  runner.device.resizeCache(16);
  runner.staging.room = 1;
  runner.stage([{ cacheSlot: 0, pieces: inSlab(1) }]);
  run({ cacheSlot: 0, whereabouts: 'offered' });
  expect(items()).toEqual([1]);
  run({ cacheSlot: 1, victim: { cacheSlot: 0, slab: 0, offset: 2 * ITEM_BYTES, bytes: ITEM_BYTES } });
  if (isSlotReused) runner.stage([{ cacheSlot: 0, pieces: inSlab(0) }]);
  runner.endPass();
  expect([items(), slab[2 * ITEM_BYTES] - 1]).toEqual([[1, 0], 1]);
};

function findDamage(backend) {
  const { orders, runner } = landedLayer(backend, 2, 1);
  runner.run(orders, () => {});
  expect([runner.endPass(), runner.endPass()]).toEqual([true, false]);
}

/** The slabs are given to other reads as soon as a pass has been abandoned. */
const abandonPass = (stream) => async (backend) => {
  const session = new K3Session({ backend, weights: { settle() {} }, workspace() {} });
  session.runner = landedLayer(backend, 1).runner;
  const slab = allocateAligned(ITEM_BYTES).fill(1);
  const copy = matrix(backend.allocate(256), 0, 1, 1);
  backend.copyBytes(stream, copy.buffer, 0, backend.wrap(slab), 0, 4);
  const copied = backend.mark(stream);
  await session.abandonPass();
  slab.fill(0);
  backend.waitFor(stream, copied);
  const { use, items } = observer(backend);
  use(copy);
  expect(items()).toEqual([0]);
};

/** Three layers of a paged state go through the device, which doubles each. The arena then goes to other work. */
const pageState = (computesOn) => (backend) => {
  const state = new PagedState(backend, { kdaLayers: 3, kdaFloats: 64, inputFloats: 4, journalRows: 1 });
  const layers = upTo(3).map(
    (layer) => new Float32Array(state.host.memory.buffer, state.hostMemory(layer).byteOffset, 1),
  );
  for (const [layer, values] of layers.entries()) values[0] = layer + 1;
  const arena = new Arena(backend, 4096);
  const double = (memory) => backend.elementwise(Elementwise.add, memory, memory, memory, 1, 1);
  const pager = new StatePager(backend, arena, [{ state, advances: true, journalRows: 0 }], () => {});
  for (const layer of upTo(3)) pager.visit(layer, () => double(state.memory()));
  backend.fill(state.onDevice, 0);
  if (computesOn) drain(backend);
  StatePager.settle(backend, arena, state, () => {});
  expect(layers.map(([value]) => value)).toEqual([2, 4, 6]);
};

/** A device frees a buffer only after the work on it, so each stage must have run before the next takes its memory. */
async function runVisionStage(backend) {
  const result = allocateAligned(4);
  const out = matrix(backend.wrap(result), 0, 1, 1);
  await StageWeights.during(backend, { tensors: new Map() }, async () => backend.fill(out, 1));
  expect(new Float32Array(result.buffer, result.byteOffset, 1)[0]).toBe(1);
}

/** The other device reads the buffer as soon as rows are sent, and overwrites it as soon as its own are received. */
const handOver = (rows) => (backend) => {
  const memory = allocateAligned(2 * rows * 4);
  const values = new Float32Array(memory.buffer, memory.byteOffset, 2 * rows);
  const [ops, buffer] = [new Operations(backend, new Arena(backend, 4096)), new HandOverBuffer(backend, memory)];
  const parts = [1, 2].map((value) => ops.upload(new Float32Array(rows).fill(value), rows));
  buffer.send(ops, parts, 0);
  expect([values[0], values.at(-1)]).toEqual([1, 2]);
  buffer.receive(ops, parts.toReversed(), 0);
  values.fill(0);
  expect(parts.map((part) => ops.download(part)[0])).toEqual([2, 1]);
};

const SHARED = { sharesHostMemory: true };
const SCENARIOS = [
  ['matrices are loaded through staging buffers', loadMatrices],
  ['stages stream from RAM', streamStages('ram', 'ram', 'ram', 'ram')],
  ['stages stream from disk', streamStages('disk', 'disk', 'disk', 'disk')],
  ['stages stream from disk into shared memory', streamStages('disk', 'disk', 'disk', 'disk'), SHARED],
  ['stages are read ahead while others come from RAM', streamStages('disk', 'ram', 'disk', 'vram')],
  ['layers in shared memory are evicted', streamStages('ram', 'ram', 'ram', 'ram'), SHARED],
  ['experts go round the upload ring', runExperts],
  ['experts are read in their slab slots', runExperts, SHARED],
  ['a paged state is read in RAM after its pass', pageState(false)],
  ['other work follows a paged state’s pass', pageState(true)],
  ['a stage of the vision tower ends', runVisionStage, SHARED],
  ['a pass ends with a write-back', writeBack(false)],
  ['an upload follows a write-back into its slot', writeBack(true)],
  ['a layer’s last expert is damaged', findDamage],
  ['a few rows are handed over', handOver(2)],
  ['many rows are handed over', handOver(100)],
  ['a pass is abandoned during an upload', abandonPass(Stream.transfer)],
  ['a pass is abandoned during compute', abandonPass(Stream.compute), SHARED],
];

async function play([, scenario, settings], order, skipsFence) {
  const backend = openStandIn({ ...settings, order, skipsFence });
  try {
    await scenario(backend);
  } finally {
    backend.close();
  }
}

describe.each(SCENARIOS.map((scenario) => [scenario[0], scenario]))('%s', (_, scenario) => {
  test.each(STREAM_ORDERS)('with the streams running %s', (order) => play(scenario, order));
});

/** As `file:line`. A drain that is followed by a look at the clock only times the device, and some waits only pace it. */
function fencesInSource() {
  const files = readdirSync(join(packageRoot, 'gpu-worker'), { recursive: true })
    .map((name) => join('gpu-worker', name))
    .filter((name) => name.endsWith('.ts') && !/^gpu-worker\/(backend|conformance)\//.test(name));
  return files.flatMap((name) => {
    const lines = readFileSync(join(packageRoot, name), 'utf8').split('\n');
    const isFence = (line, index) =>
      /\b(holdUntil|drain|reached)\(|^\s*(this\.)?backend\.waitFor\(/.test(line) &&
      !line.includes('// Paces only') &&
      !lines[index + 1].includes('performance.now()');
    return lines.flatMap((line, index) => (isFence(line, index) ? `${name}:${index + 1}` : []));
  });
}

/** The line of the GPU worker that called the backend, directly or through `drain`. */
function callingLine() {
  const [, path] = /[( ](\/[^\n]*\/gpu-worker\/(?!backend\/)[^:\n]+:\d+)/.exec(new Error().stack) ?? [];
  return path && relative(packageRoot, path);
}

async function failsWithout(fence) {
  for (const scenario of SCENARIOS) {
    for (const order of STREAM_ORDERS) {
      let wasSkipped = false;
      const skipsFence = () => callingLine() === fence && (wasSkipped = true);
      try {
        await play(scenario, order, skipsFence);
      } catch (error) {
        if (wasSkipped && error.matcherResult) return true;
        throw error;
      }
      if (!wasSkipped) break;
    }
  }
  return false;
}

test.each(fencesInSource())('without the fence at %s a scenario fails', async (fence) => {
  expect(await failsWithout(fence)).toBe(true);
});
