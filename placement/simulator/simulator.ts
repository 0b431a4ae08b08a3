// Runs the real dispatcher against modelled drives on a virtual clock, in milliseconds.
// A drive moves one read's bytes at a time, and each read's latency overlaps the reads before it.
import { Dispatcher, type Order } from '../../drive-workers/dispatch/dispatcher.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { sum } from '../../support/units.js';
import { rangesOf } from '../planner/block-set.js';
import { plannedBlocks, type Layout } from '../planner/plan.js';
import { randomNumbers, type SimulatedLayer } from './workload.js';

export const LATENCY_MS = 0.1;
/** The reads that a drive may have in flight, as the engine sets it for files of real-size experts. */
const DEPTH = 16;

export interface Slowdown {
  /** In `share` of the layers, one drive picked at random is `factor` times slower. */
  readonly factor: number;
  readonly share: number;
}

export interface Simulation {
  readonly geometry: ExpertGeometry;
  /** Bytes a second, by drive. */
  readonly rates: readonly number[];
  readonly layout: Layout;
  readonly layers: readonly SimulatedLayer[];
  readonly slowdown?: Slowdown;
  /** Never splits an expert that one drive holds whole, as simpler engines do. */
  readonly wholeExperts?: boolean;
}

export interface SimulatedRead {
  readonly drive: number;
  readonly expert: number;
  /** From the start of the layer. */
  readonly start: number;
  readonly end: number;
}

export interface SimulationResult {
  /** By layer: the time to its last read, and its bytes over the healthy drives' total rate. */
  readonly times: readonly number[];
  readonly floors: readonly number[];
  readonly bytesByDrive: readonly number[];
  readonly readsPerExpert: number;
  /** The reads of the last layer. */
  readonly timeline: readonly SimulatedRead[];
}

interface OrderedRead extends SimulatedRead {
  readonly order: Order<undefined>;
}

/** `blockMs` is what a block takes on each drive. Returns the layer's reads in order of their ends. */
function runLayer(
  dispatcher: Dispatcher<undefined>,
  reads: SimulatedLayer,
  blockMs: number[],
  origin: number,
): OrderedRead[] {
  for (const expert of reads.experts) dispatcher.add(reads.layer, expert, 'demand', undefined);
  const freeAt = blockMs.map(() => 0);
  const pending: OrderedRead[] = [];
  const done: OrderedRead[] = [];
  for (let now = 0; ;) {
    for (const order of dispatcher.dispatch(origin + now)) {
      const { drive, count, job } = order;
      const start = Math.max(now + LATENCY_MS, freeAt[drive]);
      freeAt[drive] = start + count * blockMs[drive];
      pending.push({ order, drive, expert: job.expert, start, end: freeAt[drive] });
    }
    const next = pending.sort((a, b) => b.end - a.end).pop();
    if (!next) return done;
    now = next.end;
    dispatcher.finish(next.order, origin + now);
    done.push(next);
  }
}

export function simulateLayers({
  geometry,
  rates,
  layout,
  layers,
  slowdown,
  wholeExperts,
}: Simulation): SimulationResult {
  // The dispatcher never cuts an expert of a few bytes, so whole reads are the same drives in a larger unit.
  const unit = wholeExperts ? geometry.blockBytes : 1;
  const held = { ...layout, geometry };
  const dispatcher = new Dispatcher<undefined>({
    blockBytes: geometry.blockBytes / unit,
    drives: rates.map((rate, drive) => ({
      rate: rate / unit,
      depth: DEPTH,
      lastResort: false,
      holdings: (layer, expert) => rangesOf(plannedBlocks(held, drive, layer, expert)),
    })),
  });
  const random = randomNumbers(2);
  const bytesByDrive = rates.map(() => 0);
  let timeline: OrderedRead[] = [];
  let [clock, readCount] = [0, 0];
  const times = layers.map((reads) => {
    const slowed = slowdown && random() < slowdown.share ? Math.floor(random() * rates.length) : -1;
    const blockMs = rates.map((rate) => (1000 * geometry.blockBytes) / rate);
    if (slowdown && slowed >= 0) blockMs[slowed] *= slowdown.factor;
    timeline = runLayer(dispatcher, reads, blockMs, clock);
    for (const { drive, order } of timeline) bytesByDrive[drive] += order.count * geometry.blockBytes;
    readCount += timeline.length;
    const time = timeline.at(-1)?.end ?? 0;
    clock += time;
    return time;
  });
  const sizes = layers.map(({ experts }) => experts.length);
  const floors = sizes.map((experts) => (1000 * experts * geometry.expertBytes) / sum(rates));
  return { times, floors, bytesByDrive, readsPerExpert: readCount / sum(sizes), timeline };
}
