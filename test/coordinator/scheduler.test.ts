// The scheduler's decisions, over real sequences and with no device.
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Scheduler } from '../../coordinator/scheduler.js';
import { Sequence } from '../../coordinator/sequence.js';
import { sum } from '../../support/units.js';

const CONTEXT = 200;

const workload = fc.record({
  parallel: fc.integer({ min: 1, max: 6 }),
  contextPool: fc.integer({ min: CONTEXT, max: 2 * CONTEXT }),
  passRows: fc.integer({ min: 90, max: 300 }),
  journaledSequences: fc.integer({ min: 1, max: 6 }),
  keepsStates: fc.boolean(),
  sharesPrefixes: fc.boolean(),
  requests: fc.array(
    fc.record({
      length: fc.integer({ min: 1, max: CONTEXT - 1 }),
      maxNew: fc.integer({ min: 1, max: CONTEXT }),
      arrivesAt: fc.nat(40),
      leavesAt: fc.option(fc.nat(150)),
      accepts: fc.nat(7),
    }),
    { minLength: 1, maxLength: 10 },
  ),
});

/** Plays the engine loop's part. Returns the sequences and how often one was paused. */
function simulate({ requests, ...limits }) {
  const scheduler = new Scheduler({ ...limits, maxDrafts: 7, passRowsFor: () => limits.passRows });
  const sequences = requests
    .toSorted((a, b) => a.arrivesAt - b.arrivesAt)
    .map(({ length, ...rest }, id) => {
      const request = { promptIds: Array(length).fill(1), ...rest };
      return new Sequence(id, request, { context: CONTEXT, stopIds: [] }, () => {});
    });
  let pauses = 0;
  for (let round = 0; round <= 40 || scheduler.hasWork; round++) {
    if (round > 2100) throw new Error('the requests never end');
    for (const sequence of sequences) {
      if (sequence.request.arrivesAt === round) scheduler.add(sequence);
      if (sequence.request.leavesAt === round) sequence.fail(new Error('left'));
    }
    for (let next; (next = scheduler.admitNext());) {
      const { consumed } = next;
      next.beginAdmission();
      next.resumeFrom(limits.keepsStates ? consumed : 0);
    }
    const running = scheduler.running();
    const pass = scheduler.schedule(
      new Map(running.map((each) => [each, Array(Math.max(0, scheduler.draftLimit(each))).fill(2)])),
    );
    const positions = sum(running.map(({ ids }) => ids.length)) + sum(pass.map(({ drafts }) => drafts));
    const rows = sum(pass.map(({ ids }) => ids.length));
    if (positions > limits.contextPool || rows > limits.passRows || scheduler.openCount > limits.parallel)
      throw new Error(`round ${round} has ${positions} positions, ${rows} rows and ${scheduler.openCount} sequences`);
    for (const { sequence, ids, drafts, isSpeculative } of pass) {
      if (isSpeculative && (ids.length > 8 || scheduler.openCount > limits.journaledSequences))
        throw new Error(`round ${round} has no room for a journal of ${ids.length} rows`);
      const certain = sequence.consumed + ids.length - drafts;
      sequence.advance(ids.length - drafts, Array(1 + Math.min(drafts, sequence.request.accepts)).fill({ id: 2 }));
      if (!isSpeculative) sequence.consumed = certain;
    }
    scheduler.pauseOverflow();
    for (const sequence of scheduler.leaving()) {
      pauses += Number(sequence.isPaused);
      scheduler.release(sequence);
    }
  }
  return { sequences, pauses };
}

test('every pass fits the pool, and every request that stays gets its whole answer', () => {
  let allPauses = 0;
  const holds = (given) => {
    const { sequences, pauses } = simulate(given);
    allPauses += pauses;
    for (const { signal, ids, promptLength, request } of sequences)
      if (!signal.aborted) expect(ids).toHaveLength(Math.min(CONTEXT, promptLength + request.maxNew));
  };
  fc.assert(fc.property(workload, holds), { seed: 1, numRuns: 150 });
  expect(allPauses).toBeGreaterThan(10);
});
