// The whole read path (supply, dispatcher, the workers' loop and their deadlines) on a virtual clock, over modelled drives.
import { EventEmitter } from 'node:events';
import { setImmediate as realTurn } from 'node:timers/promises';
import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { PATIENT_STALL_MS, STALL_MS } from '../../drive-workers/deadline.js';
import { Stall } from '../../drive-workers/drive-protocol.js';
import { serveDrive } from '../../drive-workers/serve-drive.js';
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { sharedClock } from '../../drive-workers/sources/direct-reader.js';
import { driveSources } from '../../drive-workers/supply.js';
import { randomNumbers } from '../../placement/simulator/workload.js';

const RUNS = Number(process.env.DELTAFIN_SEEDED_RUNS ?? 25);
const blockBytes = 65536;
const geometry = {
  firstLayer: 1,
  layers: 1,
  expertsPerLayer: 999,
  perToken: 4,
  blockBytes,
  expertBytes: 51 * blockBytes,
};
const PACKED_BLOCK_BYTES = 49152;
const RATE = 1e9;

const turn = realTurn;
beforeEach(() => jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask'] }));
afterEach(() => jest.useRealTimers());

/** Runs the clock until `isDone`, and returns the milliseconds that took. */
async function runUntil(isDone, limitMs) {
  const start = performance.now();
  for (await turn(); !isDone(); await turn()) {
    if (jest.getTimerCount() === 0) throw new Error('nothing is left that could end the wait');
    if (performance.now() - start > limitMs) throw new Error(`still waiting after ${limitMs} ms`);
    jest.advanceTimersToNextTimer();
  }
  return performance.now() - start;
}

/** A read marks each block that it brings with the block's offset in its file. */
function writeMarks({ offset, length, at, storedBytes, unpacks }, room) {
  const view = new DataView(room.buffer, room.byteOffset + at);
  for (let block = 0, from = 0; from < length; from += storedBytes?.[block++] ?? blockBytes) {
    view.setFloat64(unpacks ? block * blockBytes : from, offset + from);
  }
}

/** `fate(transfer)` is 'ok', 'error', 'silence', 'trickle', or 'blocked', which cannot be aborted and writes late. */
function modelledSource(fate, blockedMs) {
  const reads = new Set();
  let [bytes, freeAt] = [0, 0];
  const trickled = ({ kind, since }) => (kind === 'trickle' ? Math.floor((performance.now() - since) / 100) : 0);
  return {
    read: (transfer, room) =>
      new Promise((resolve, reject) => {
        const read = {
          kind: fate(transfer),
          since: performance.now(),
          reject,
          write: () => writeMarks(transfer, room),
        };
        reads.add(read);
        if (!['ok', 'error'].includes(read.kind)) return;
        freeAt = Math.max(freeAt, read.since) + (1000 * transfer.length) / RATE;
        read.timer = setTimeout(() => {
          reads.delete(read);
          if (read.kind === 'error') return reject(new Error('input/output error'));
          bytes += transfer.length;
          read.write();
          resolve({ direct: true, endedAt: sharedClock() });
        }, freeAt - read.since);
      }),
    progress: () => ({
      bytes: [...reads].reduce((total, read) => total + trickled(read), bytes),
      // A trickle is never silent, so only its rate can give it away.
      longestWaitMs: reads.size
        ? Math.max(...[...reads].map(({ kind, since }) => (kind === 'trickle' ? 1 : performance.now() - since)))
        : undefined,
    }),
    giveUp(cause) {
      for (const read of reads) {
        bytes += trickled(read);
        clearTimeout(read.timer);
        const returned = new Promise((resolve) => {
          if (read.kind === 'blocked' && blockedMs < Infinity) setTimeout(() => resolve(read.write()), blockedMs);
        });
        read.reject(new Stall(cause, read.kind === 'blocked' ? returned : undefined));
      }
      reads.clear();
    },
    close() {},
  };
}

function startInProcess({ source }, task) {
  const ends = [new EventEmitter(), new EventEmitter()];
  const [near, far] = ends.map((end, side) => ({
    on: (event, listener) => end.on(event, listener),
    postMessage: (message) => queueMicrotask(() => ends[1 - side].emit('message', message)),
  }));
  return { port: near, ended: serveDrive({ ...task, port: far }, source), destroy: async () => {} };
}

const fileOffset = (item, block, isPacked) => item * 1e7 + block * (isPacked ? PACKED_BLOCK_BYTES : blockBytes);

function modelledDrive(name, { fate = () => 'ok', blockedMs = Infinity, first = 0, count = 51, packed, reserve } = {}) {
  const runOf = (item, isPacked) => ({
    ...{ firstBlock: first, blocks: count, file: name, offset: fileOffset(item, first, isPacked) },
    checksums: new Array(count).fill(1),
    packedBytes: isPacked ? new Array(count).fill(PACKED_BLOCK_BYTES) : undefined,
  });
  return {
    ...{ path: name, rate: RATE, reserve, source: modelledSource(fate, blockedMs) },
    holder: { verified: true, aligned: !packed, packed, locate: (_, expert) => [runOf(expert, packed)] },
    spine: { path: name, holder: { verified: true, locate: (matrix) => [runOf(matrix, false)] } },
  };
}

async function start(drives, options) {
  const warnings = [];
  const supply = await driveSources(geometry, drives, startInProcess).start({
    ...{ maxSlabBytes: 2 ** 30, spine: drives.map(({ spine }) => spine), onRead() {}, ...options },
    onWarning: (warning) => warnings.push(warning),
  });
  return { supply, warnings };
}

const markAt = (memory, offset) => new DataView(memory.buffer, memory.byteOffset).getFloat64(offset);

/** Whether every block bears its own mark, as a packed or a raw holder would have made it. */
function isWhole(supply, expert, pieces) {
  let block = 0;
  for (const { slab, offset, blocks, storedBytes } of pieces) {
    for (let at = 0; at < blocks; at++, block++) {
      const mark = markAt(supply.slabs[slab], offset + at * (storedBytes ? PACKED_BLOCK_BYTES : blockBytes));
      if (mark !== fileOffset(expert, block, true) && mark !== fileOffset(expert, block, false)) return false;
    }
  }
  return block === 51;
}

/** Follows a demand read. `outcome` becomes 'landed', 'wrong bytes' or an error's name. */
function track(supply, expert, read, holdMs) {
  const state = { read, outcome: undefined };
  const check = (pieces) => (state.outcome = isWhole(supply, expert, pieces) ? 'landed' : 'wrong bytes');
  read.landed.then(
    (pieces) => {
      if (holdMs === undefined) check(pieces);
      else setTimeout(() => check(pieces) && read.release(), holdMs);
    },
    (error) => (state.outcome = error.name),
  );
  return state;
}

function trackSpine(supply, matrix) {
  const memory = allocateAligned(geometry.expertBytes);
  const target = { memory: supply.share(memory), offset: 0 };
  const state = { outcome: undefined };
  const isRight = (_, block) => markAt(memory, block * blockBytes) === fileOffset(matrix, block, false);
  supply.readSpine({ matrix, name: 'a matrix', bytes: memory.length - 100 }, target, 'demand').landed.then(
    () => (state.outcome = new Array(51).fill(0).every(isRight) ? 'landed' : 'wrong bytes'),
    (error) => (state.outcome = error.constructor.name === 'BufferLost' ? 'buffer lost' : error.name),
  );
  return state;
}

const upTo = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index);
const haveEnded = (states) => () => states.every(({ outcome }) => outcome !== undefined);

test.each(['before', 'after'])(
  'a demand read always gets a slot, when 40 prefetches come %s 45 of them',
  async (when) => {
    let failures = 1;
    const { supply } = await start([modelledDrive('a', { fate: () => (failures-- > 0 ? 'error' : 'ok') })], {
      slots: 81,
    });
    const prefetch = () => upTo(40, 100).map((expert) => supply.read(1, expert, 'prefetch'));
    const early = when === 'before' ? prefetch() : [];
    await runUntil(() => early.every((read) => read.piecesNow()), 2000);
    const demands = upTo(45).map((expert) => track(supply, expert, supply.read(1, expert, 'demand')));
    const prefetches = when === 'before' ? early : prefetch();
    await runUntil(haveEnded(demands), 2000);
    expect(demands.map(({ outcome }) => outcome)).toEqual(new Array(45).fill('landed'));

    for (const { read } of demands) read.release();
    for (const read of prefetches) read.promote();
    const promoted = prefetches.map((read, at) => track(supply, 100 + at, read));
    await runUntil(haveEnded(promoted), 2000);
    expect(promoted.map(({ outcome }) => outcome)).toEqual(new Array(40).fill('landed'));
  },
);

test('a trickle is given up after 3 s when another drive can take over, and after 30 s when none can', async () => {
  const trickling = () => modelledDrive('slow', { fate: () => 'trickle' });
  const pair = await start([trickling(), modelledDrive('steady', { reserve: true })], { slots: 4 });
  const read = track(pair.supply, 0, pair.supply.read(1, 0, 'demand'));
  expect((await runUntil(haveEnded([read]), 2 * STALL_MS)) / STALL_MS).toBeCloseTo(1.1, 0.5);
  expect([read.outcome, pair.warnings]).toEqual([
    'landed',
    [expect.stringMatching(/^drive slow is failing \(only \d+ B in 3 s/)],
  ]);

  const { supply } = await start([trickling()], { slots: 4 });
  const lost = track(supply, 0, supply.read(1, 0, 'demand'));
  expect((await runUntil(haveEnded([lost]), 2 * PATIENT_STALL_MS)) / PATIENT_STALL_MS).toBeCloseTo(1, 1);
  expect(supply.problem()).toMatch(/^cannot read expert 0 of layer 1: drive slow: only \d+ B in 30 s$/);
});

test.each(['an expert', 'a matrix'])(
  '%s that no holder gives is a problem until it can be read again',
  async (what) => {
    let fate = 'error';
    const { supply } = await start([modelledDrive('a', { fate: () => fate })], { slots: 4 });
    const read = what === 'a matrix' ? trackSpine(supply, 3) : track(supply, 3, supply.read(1, 3, 'demand'));
    await runUntil(haveEnded([read]), 2000);
    await runUntil(() => supply.drives()[0].errors > 9, 20_000);
    expect([read.outcome, supply.problem()]).toEqual([
      'UserError',
      expect.stringContaining('drive a: input/output error'),
    ]);
    fate = 'ok';
    await runUntil(() => supply.problem() === undefined, 5000);
    expect(supply.freeSlots()).toBe(4);
  },
);

/** Returns how its demand reads ended. */
async function playAtRandom(seed) {
  const random = randomNumbers(seed * 7919);
  const below = (count) => Math.floor(random() * count);
  const pick = (items) => items[below(items.length)];
  const packed = random() < 0.5;
  const faulty = (name, whole) => {
    const [chance, kinds] = [pick([0, 0.02, 0.1, 1]), pick([['error'], ['error', 'silence', 'trickle', 'blocked']])];
    const first = whole ? 0 : below(40);
    const fate = () => (random() < chance ? pick(kinds) : 'ok');
    return modelledDrive(name, { fate, packed, first, count: 51 - first, blockedMs: pick([500, 9000, Infinity]) });
  };
  const drives = upTo(1 + below(3)).map((drive) => faulty(`drive ${drive}`, drive === 0));
  const hasSoundCopy = random() < 0.7;
  if (hasSoundCopy) drives.push(modelledDrive('sound', { reserve: random() < 0.5, packed: packed && random() < 0.5 }));
  const slots = 1 + below(24);
  const { supply, warnings } = await start(drives, { slots, keepsPacked: random() < 0.7 });

  const outcomes = [];
  let prefetches = [];
  for (let layer = 0, expert = 0; layer < 3; layer++) {
    const demands = prefetches.flatMap(([id, read]) => {
      if (random() < 0.5) return (read.release(), []);
      read.promote();
      return track(supply, id, read, below(5));
    });
    const ask = (priority) => [++expert, supply.read(1, expert, priority)];
    prefetches = upTo(below(slots + 2)).map(() => ask('prefetch'));
    for (const [id, read] of upTo(1 + below(20)).map(() => ask('demand'))) {
      if (random() < 0.1) setTimeout(() => read.release(), below(20));
      else demands.push(track(supply, id, read, below(5)));
    }
    if (random() < 0.5) demands.push(trackSpine(supply, layer));
    // At worst the reads take one slot in turn, and each waits out a short deadline on every drive and then a long one.
    const stallMs = hasSoundCopy ? 0 : PATIENT_STALL_MS;
    await runUntil(haveEnded(demands), PATIENT_STALL_MS + 2 * demands.length * (drives.length * STALL_MS + stallMs));
    outcomes.push(...demands.map(({ outcome }) => outcome));
  }
  const mayHaveBlockedSlots = warnings.some((warning) => warning.includes('no answer'));
  const allowed = ['landed', 'buffer lost', ...(hasSoundCopy && !mayHaveBlockedSlots ? [] : ['UserError'])];
  expect({ seed, unexpected: outcomes.filter((outcome) => !allowed.includes(outcome)) }).toEqual({
    seed,
    unexpected: [],
  });
  for (const [, read] of prefetches) read.release();
  if (!mayHaveBlockedSlots && !supply.problem())
    await runUntil(() => supply.freeSlots() === slots, 2 * PATIENT_STALL_MS);
  jest.clearAllTimers();
  return outcomes;
}

test('whatever errs, stalls, trickles or is cancelled, every demand read lands whole or fails in bounded time', async () => {
  const outcomes = new Set();
  for (let seed = 1; seed <= RUNS; seed++) {
    const ended = await playAtRandom(seed).catch((error) =>
      Promise.reject(new Error(`seed ${seed}: ${error.message}`)),
    );
    for (const outcome of ended) outcomes.add(outcome);
  }
  expect([...outcomes]).toEqual(expect.arrayContaining(['landed', 'UserError']));
}, 3_600_000);
