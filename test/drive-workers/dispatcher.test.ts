import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Dispatcher, MAX_CUTS } from '../../drive-workers/dispatch/dispatcher.js';
import { randomNumbers } from '../../placement/simulator/workload.js';

const BLOCK = 344_064;
const WHOLE = [{ first: 0, count: 51 }];

const drive = (rate, ranges = WHOLE, more = {}) => ({
  rate,
  depth: 4,
  lastResort: false,
  holdings: () => ranges,
  ...more,
});
const dispatcherOf = (drives, blockBytes = BLOCK) => new Dispatcher({ blockBytes, drives });
const addLayer = (dispatcher, experts = 16, priority = 'demand') =>
  Array.from({ length: experts }, (_, expert) => dispatcher.add(1, expert, priority, expert));
const blocksOn = (orders, number) => orders.reduce((sum, { drive, count }) => sum + (drive === number ? count : 0), 0);

/** Runs until nothing is in flight, on drives that really have `rates`. */
function drain(dispatcher, rates, start = 0, blockBytes = BLOCK) {
  const [orders, pending, freeAt] = [[], [], rates.map(() => start)];
  for (let now = start; ;) {
    for (const order of dispatcher.dispatch(now)) {
      freeAt[order.drive] = Math.max(now, freeAt[order.drive]) + (1000 * order.count * blockBytes) / rates[order.drive];
      pending.push({ order, end: freeAt[order.drive] });
    }
    const next = pending.sort((a, b) => b.end - a.end).pop();
    if (!next) return { orders, end: now };
    dispatcher.finish(next.order, (now = next.end));
    orders.push({ ...next.order, end: now });
  }
}

const holdings = fc
  .uniqueArray(fc.integer({ min: 1, max: 50 }), { maxLength: 4 })
  .chain((cuts) => fc.tuple(fc.constant([0, ...cuts.sort((a, b) => a - b), 51]), fc.nat(31)))
  .map(([edges, skips]) =>
    edges
      .slice(1)
      .flatMap((end, at) =>
        (skips >> at) & (skips >> (at + 1)) & 1 ? [] : { first: edges[at], count: end - edges[at] },
      ),
  );
const anyDrive = fc.record({
  rate: fc.constantFrom(0, 1e6, 2e8, 7e9, 14e9),
  depth: fc.integer({ min: 1, max: 6 }),
  lastResort: fc.boolean(),
  ranges: fc.array(holdings, { minLength: 1, maxLength: 3 }),
});

test('every block arrives exactly once from a holder, whatever fails, changes or is cancelled', () => {
  const property = fc.property(
    fc.array(anyDrive, { minLength: 1, maxLength: 6 }),
    fc.constantFrom(192, 40_000, BLOCK),
    fc.integer({ min: 1, max: 1e6 }),
    (specs, blockBytes, seed) => {
      const random = randomNumbers(seed);
      const pick = (items) => items[Math.floor(random() * items.length)];
      const rangesOf = (number, expert) => specs[number].ranges[expert % specs[number].ranges.length];
      const drives = specs.map((spec, number) => ({ ...spec, holdings: (_, expert) => rangesOf(number, expert) }));
      const dispatcher = dispatcherOf(drives, blockBytes);
      const [jobs, flying] = [[], []];
      let now = 0;
      do {
        now += random() < 0.05 ? 300 : random();
        while (jobs.length < 24 && (flying.length === 0 || random() < 0.3)) {
          const tag = { got: new Array(51).fill(0), failed: new Set(), pieces: 0 };
          jobs.push(dispatcher.add(1, jobs.length, pick(['demand', 'prefetch']), tag));
          if (random() < 0.5) break;
        }
        if (random() < 0.05) dispatcher.promote(pick(jobs));
        if (random() < 0.02) dispatcher.cancel(pick(jobs));
        if (random() < 0.05) dispatcher.setHealthy(pick([...drives.keys()]), random() < 0.5);
        for (const order of flying.splice(Math.floor(random() * flying.length), 1)) {
          const [fails, retries] = [random() < 0.1, random() < 0.3];
          for (let block = order.first; block < order.first + order.count; block += 1) {
            if (!fails) order.job.tag.got[block] += 1;
            else if (!retries) order.job.tag.failed.add(`${order.drive}:${block}`);
          }
          order.job.tag.pieces += Number(!fails);
          if (fails) dispatcher.fail(order, now, retries);
          else dispatcher.finish(order, now);
        }
        for (const order of dispatcher.dispatch(now)) {
          const { job, drive: number, first, count } = order;
          const isInRun = rangesOf(number, job.expert).some(
            (run) => run.first <= first && first + count <= run.first + run.count,
          );
          flying.push(order);
          const isWithinDepth = flying.filter((other) => other.drive === number).length <= drives[number].depth;
          if (
            !isInRun ||
            !isWithinDepth ||
            count < 1 ||
            job.state !== 'reading' ||
            job.tag.failed.has(`${number}:${first}`)
          ) {
            throw new Error(`drive ${number} was given blocks ${first}+${count} of a job that is ${job.state}`);
          }
        }
      } while (flying.length > 0 || jobs.length < 24);
      for (const { state, inFlight, expert, tag } of jobs) {
        const runs = drives.flatMap((_, number) => rangesOf(number, expert).map((run) => ({ number, ...run })));
        const hasHolder = (_, block) =>
          runs.some(
            ({ number, first, count }) =>
              block >= first && block < first + count && !tag.failed.has(`${number}:${block}`),
          );
        const edges = new Set([0, 51, ...runs.flatMap(({ first, count }) => [first, first + count])]).size - 2;
        expect([state === 'reading', inFlight, Math.max(...tag.got) <= 1]).toEqual([false, 0, true]);
        if (state === 'landed') expect(Math.min(...tag.got)).toBe(1);
        if (state === 'lost') expect(tag.got.every(hasHolder)).toBe(false);
        expect(tag.pieces).toBeLessThanOrEqual(1 + edges + (blockBytes === 192 ? 0 : MAX_CUTS));
      }
    },
  );
  fc.assert(property, { seed: 3, numRuns: 300 });
});

test('experts land one by one, in order, and the drives finish together', () => {
  const rates = [13.6e9, 7.1e9, 7.1e9, 5.7e9];
  const dispatcher = dispatcherOf(rates.map((rate) => drive(rate)));
  addLayer(dispatcher);
  const { orders, end } = drain(dispatcher, rates);
  expect(end / 8.381).toBeLessThan(1.02);
  const landings = new Map(orders.map(({ job, end: at }) => [job.expert, at]));
  for (const [expert, at] of landings) expect(Math.abs(at / end - (expert + 1) / 16)).toBeLessThan(0.15);
  expect(Math.min(...orders.map(({ count }) => count * BLOCK))).toBeGreaterThanOrEqual(1e6);
});

test('a lone expert is split among its holders', () => {
  const dispatcher = dispatcherOf([drive(6e9), drive(3e9)]);
  addLayer(dispatcher, 1);
  expect(blocksOn(drain(dispatcher, [6e9, 3e9]).orders, 0)).toBeCloseTo(34, -0.5);
});

test('a tiny expert is one read', () => {
  const dispatcher = dispatcherOf([drive(1e7), drive(1e7)], 192);
  addLayer(dispatcher);
  const { orders } = drain(dispatcher, [1e7, 1e7], 0, 192);
  expect([orders.length, blocksOn(orders, 0)]).toEqual([16, 8 * 51]);
});

test.each([
  ['wrong', 7e9],
  ['unknown', 0],
])('the split follows live rates when the given ones are %s', (_, given) => {
  const dispatcher = dispatcherOf([drive(given), drive(given)]);
  let result = { end: 0, orders: [] };
  for (let layer = 0; layer < 30; layer += 1) {
    addLayer(dispatcher);
    result = drain(dispatcher, [6e9, 1e9], result.end);
  }
  expect(blocksOn(result.orders, 1) / (16 * 51)).toBeCloseTo(1 / 7, 1);
  expect(dispatcher.rate(1) / 1e9).toBeCloseTo(1, 0);
});

test('a very slow drive does not hold up the layers, and is used again once it recovers', () => {
  const dispatcher = dispatcherOf([drive(7e9), drive(7e9)]);
  let end = 0;
  const run = (layers, rate) =>
    Array.from({ length: layers }, () => {
      addLayer(dispatcher);
      const result = drain(dispatcher, [7e9, rate], end);
      end = result.end;
      return blocksOn(result.orders, 1);
    });
  expect(run(10, 2e6).at(-1)).toBe(0);
  expect(run(800, 7e9).at(-1)).toBeGreaterThan(380);
});

test('what a hung drive has not been given moves to the others', () => {
  const dispatcher = dispatcherOf([drive(7e9), drive(7e9)]);
  const jobs = addLayer(dispatcher);
  const [hung, working] = [[], []];
  for (let now = 0; now < 200; now += 2) {
    for (const order of working.splice(0)) dispatcher.finish(order, now);
    for (const order of dispatcher.dispatch(now)) (order.drive === 1 ? hung : working).push(order);
  }
  expect(hung).toHaveLength(4);
  expect(jobs.filter(({ state }) => state === 'reading')).toEqual([...new Set(hung.map(({ job }) => job))]);
});

test('prefetches wait for idle time, are short, and go ahead once promoted', () => {
  const dispatcher = dispatcherOf([drive(7e9)]);
  const [first, second] = addLayer(dispatcher, 2, 'prefetch');
  const demanded = dispatcher.add(2, 0, 'demand', 0);
  const orders = dispatcher.dispatch(0);
  expect(orders.map(({ job }) => job)).toEqual([demanded]);
  dispatcher.finish(orders[0], 2.5);
  expect(dispatcher.dispatch(2.5).map(({ job, count }) => [job, count])).toEqual([
    [first, 13],
    [first, 13],
  ]);
  dispatcher.promote(second);
  expect(dispatcher.dispatch(2.6).map(({ job, count }) => [job, count])).toEqual([[second, 51]]);
});

test('a fast drive gets its prefetches behind a last short demand read, and as many as last 0.8 ms', () => {
  const dispatcher = dispatcherOf([drive(14e9)]);
  const [guessed] = addLayer(dispatcher, 2, 'prefetch');
  const demanded = dispatcher.add(2, 0, 'demand', 0, 10);
  expect(dispatcher.dispatch(0).map(({ job, count }) => [job === demanded, job === guessed, count])).toEqual([
    [true, false, 10],
    [false, true, 13],
    [false, true, 13],
  ]);
});

test('holders are preferred in the order healthy, last resort, unhealthy', () => {
  const dispatcher = dispatcherOf([
    drive(1e9),
    drive(1e9, WHOLE, { lastResort: true }),
    drive(1e9, [{ first: 0, count: 20 }]),
  ]);
  dispatcher.setHealthy(0, false);
  const [job] = addLayer(dispatcher, 1);
  const asked = [];
  for (let orders; (orders = dispatcher.dispatch(0)).length > 0;) {
    for (const order of orders) {
      if (order.first === 0) asked.push(order.drive);
      if (order.first === 0) dispatcher.fail(order, 0);
      else dispatcher.finish(order, 0);
    }
  }
  expect([asked, job.state]).toEqual([[2, 1, 0], 'lost']);
});

test('a cancelled expert keeps its memory until its reads return, and gets no more', () => {
  const dispatcher = dispatcherOf([drive(7e9, WHOLE, { depth: 1 }), drive(7e9, WHOLE, { depth: 1 })]);
  const [job] = addLayer(dispatcher, 1);
  const orders = dispatcher.dispatch(0);
  dispatcher.cancel(job);
  expect([job.state, job.inFlight]).toEqual(['cancelled', 2]);
  dispatcher.finish(orders[0], 1);
  dispatcher.fail(orders[1], 1);
  expect([job.state, job.inFlight, dispatcher.dispatch(1)]).toEqual(['cancelled', 0, []]);
});
