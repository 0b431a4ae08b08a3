// Decides which drive reads which blocks next, so that experts land in order and all drives finish together.
// It does no I/O and has no clock: the supply and the simulator tell it the time, in milliseconds.
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { Backlog, type Stretch } from './backlog.js';
import { RateEstimate } from './rate-estimate.js';
import { isTiny, Round } from './round.js';
import { holderMasks, splitByHolders, type BlockRange, type HolderMasks } from './stretches.js';

export type { BlockRange };

/** A set of drives is the bits of one small integer, which limits their number. */
export const MAX_DRIVES = 30;
/** How often one expert may be split to balance the drives. It is also split wherever a drive's holdings end. */
export const MAX_CUTS = 8;

const MIN_PIECE_BYTES = 1e6;
/** A drive keeps at least MIN_QUEUED_READS demand reads queued, and more until they would take it QUEUED_MS. */
const MIN_QUEUED_READS = 4;
const QUEUED_MS = 2.5;
/**
 * A wrong prefetch in flight delays the demand reads that follow it, so a drive's queue of them is shallow:
 * PREFETCH_DEPTH, or more until they would take PREFETCH_QUEUED_MS, which lasts while the coordinator plans a layer.
 */
const PREFETCH_DEPTH = 2;
const PREFETCH_QUEUED_MS = 0.8;
/** A drive that is too slow to be given work gets one small read once it has idled for this many times that read's duration. */
const PROBE_PATIENCE = 50;
const MIN_PROBE_MS = 250;

export type Priority = 'demand' | 'prefetch';

export interface DispatchDrive<Tag> {
  /** Bytes a second, or 0 when unknown. */
  readonly rate: number;
  /** The most reads that it may have in flight. */
  readonly depth: number;
  /** Serves only blocks that no other healthy drive holds. */
  readonly lastResort: boolean;
  /** The mean length of a block on this drive, where it is less than the dispatcher's `blockBytes`. */
  readonly blockBytes?: number;
  /** Disjoint runs, which may touch; an order lies within one. Asked once, when the expert is added. */
  holdings(layer: number, expert: number, tag: Tag): readonly BlockRange[];
}

/** The reading of one expert. */
export interface ReadJob<Tag> {
  readonly layer: number;
  readonly expert: number;
  readonly tag: Tag;
  readonly priority: Priority;
  /** `lost` means that some block has no holder left. */
  readonly state: 'reading' | 'landed' | 'lost' | 'cancelled';
  /** How many of its orders have not ended. The expert's memory is in use until this is 0. */
  readonly inFlight: number;
}

/** Tells one drive to read some blocks of one job. */
export interface Order<Tag> extends BlockRange {
  readonly job: ReadJob<Tag>;
  readonly drive: number;
  /** An estimate, until `setBytes`. */
  bytes: number;
}

interface LiveJob<Tag> extends ReadJob<Tag> {
  priority: Priority;
  state: ReadJob<Tag>['state'];
  inFlight: number;
  /** Its place in the queue: lower turns are served first. */
  turn: number;
  cutsLeft: number;
  readonly masks: HolderMasks;
  waiting: Stretch<LiveJob<Tag>>[];
}

export class Dispatcher<Tag> {
  /** By drive. */
  private readonly blockBytes: readonly number[];
  private readonly drives: readonly DispatchDrive<Tag>[];
  private readonly minBlocks: number;
  private readonly estimates: RateEstimate[];
  private readonly inFlight: Order<Tag>[][];
  private readonly backlogs: Record<Priority, Backlog<LiveJob<Tag>>>;
  private readonly regular: number;
  private healthy = -1;
  private turns = 0;

  constructor({ blockBytes, drives }: { blockBytes: number; drives: readonly DispatchDrive<Tag>[] }) {
    if (drives.length > MAX_DRIVES) throw new RangeError(`at most ${MAX_DRIVES} drives can be used`);
    this.blockBytes = drives.map((drive) => drive.blockBytes ?? blockBytes);
    this.drives = drives;
    this.minBlocks = Math.min(BLOCKS_PER_EXPERT, Math.ceil(MIN_PIECE_BYTES / blockBytes));
    this.estimates = drives.map(({ rate }) => new RateEstimate(rate));
    this.inFlight = drives.map(() => []);
    this.backlogs = { demand: new Backlog(drives.length), prefetch: new Backlog(drives.length) };
    this.regular = drives.reduce((mask, { lastResort }, drive) => (lastResort ? mask : mask | (1 << drive)), 0);
  }

  /** A part of the spine is added as if it were an expert, and may have fewer blocks. */
  add(layer: number, expert: number, priority: Priority, tag: Tag, blocks = BLOCKS_PER_EXPERT): ReadJob<Tag> {
    const job: LiveJob<Tag> = {
      layer,
      expert,
      tag,
      priority,
      state: 'reading',
      inFlight: 0,
      turn: this.turns++,
      cutsLeft: isTiny(this.minBlocks) ? 0 : MAX_CUTS,
      masks: holderMasks(this.drives.map((drive) => drive.holdings(layer, expert, tag))),
      waiting: [],
    };
    this.enqueue(job, { first: 0, count: blocks });
    return job;
  }

  /** Puts a prefetch behind the demand reads that wait already. */
  promote(handle: ReadJob<Tag>): void {
    const job = handle as LiveJob<Tag>;
    if (job.priority === 'demand') return;
    const ranges = this.withdraw(job);
    job.priority = 'demand';
    job.turn = this.turns++;
    for (const range of ranges) this.enqueue(job, range);
  }

  /** Drops what has not been issued. Orders in flight must still be reported. */
  cancel(handle: ReadJob<Tag>): void {
    const job = handle as LiveJob<Tag>;
    this.withdraw(job);
    if (job.state === 'reading') job.state = 'cancelled';
  }

  /** The reads to start now. Call it after each batch of changes, and now and then while a drive is late. */
  dispatch(now: number): Order<Tag>[] {
    const orders: Order<Tag>[] = [];
    this.serve('demand', now, orders);
    this.serve('prefetch', now, orders);
    return orders;
  }

  /** Gives the true length of an order in flight, since packed blocks differ. */
  setBytes(order: Order<Tag>, bytes: number): void {
    this.estimates[order.drive].adjust(bytes - order.bytes);
    order.bytes = bytes;
  }

  finish(order: Order<Tag>, endedAt: number): void {
    const job = this.retire(order);
    this.estimates[order.drive].finish(order.bytes, endedAt);
    if (job.state === 'reading' && job.inFlight === 0 && job.waiting.length === 0) job.state = 'landed';
  }

  /** Offers the blocks to their other holders, and to this drive again only if `retrySameDrive`. */
  fail(order: Order<Tag>, now: number, retrySameDrive = false): void {
    const job = this.retire(order);
    const { drive, first, count } = order;
    this.estimates[drive].abandon(order.bytes, now);
    for (let block = first; !retrySameDrive && block < first + count; block += 1) {
      job.masks.held[block] &= ~(1 << drive);
    }
    this.enqueue(job, order);
  }

  /** An unhealthy drive is asked only for blocks that no healthy drive holds. */
  setHealthy(drive: number, healthy: boolean): void {
    const before = this.healthy;
    this.healthy = healthy ? before | (1 << drive) : before & ~(1 << drive);
    if (this.healthy === before) return;
    const groups = Object.values(this.backlogs).flatMap((backlog) => backlog.groups);
    const jobs = [...new Set(groups.flatMap(({ stretches }) => stretches.map(({ job }) => job)))];
    const withdrawn = jobs.sort((a, b) => a.turn - b.turn).map((job) => ({ job, ranges: this.withdraw(job) }));
    for (const { job, ranges } of withdrawn) for (const range of ranges) this.enqueue(job, range);
  }

  /** The live estimate, in bytes a second. */
  rate(drive: number): number {
    return this.estimates[drive].steadyRate * 1000;
  }

  private enqueue(job: LiveJob<Tag>, range: BlockRange): void {
    if (job.state !== 'reading') return;
    const tiers = [this.healthy & this.regular, this.healthy, -1];
    const parts = splitByHolders(job.masks, range, tiers);
    if (parts.some(({ mask }) => mask === 0)) {
      this.withdraw(job);
      job.state = 'lost';
      return;
    }
    const backlog = this.backlogs[job.priority];
    for (const { mask, first, count } of parts) job.waiting.push(backlog.add(job, job.turn, mask, first, count));
  }

  /** Takes a job's waiting blocks out of the backlog, and returns them as maximal runs. */
  private withdraw(job: LiveJob<Tag>): BlockRange[] {
    const ranges: { first: number; count: number }[] = [];
    for (const stretch of job.waiting.splice(0).sort((a, b) => a.first - b.first)) {
      const { first, count } = stretch;
      const last = ranges.at(-1);
      if (last && last.first + last.count === first) last.count += count;
      else ranges.push({ first, count });
      this.backlogs[job.priority].shrink(stretch, count);
    }
    return ranges;
  }

  private retire(order: Order<Tag>): LiveJob<Tag> {
    const at = this.inFlight[order.drive].indexOf(order);
    if (at < 0) throw new Error('an order was reported twice');
    this.inFlight[order.drive].splice(at, 1);
    const job = order.job as LiveJob<Tag>;
    job.inFlight -= 1;
    return job;
  }

  private hasRoom(drive: number, priority: Priority): boolean {
    const orders = this.inFlight[drive];
    const { depth } = this.drives[drive];
    if (orders.length >= depth) return false;
    const queuedMs = orders.reduce((total, { bytes }) => total + bytes, 0) / this.estimates[drive].steadyRate;
    // A deep queue is used only as far as it takes to keep the drive busy while its next reads are on their way.
    // Any more, and the experts would all land at the end.
    if (priority === 'demand') return orders.length < Math.max(MIN_QUEUED_READS, depth / 4) || queuedMs < QUEUED_MS;
    // Prefetches queue behind a drive's last demand reads, so that it does not idle while their end is reported.
    if (this.backlogs.demand.shareOf(drive) >= 1) return false;
    const hasOnlyPrefetches = orders.every(({ job }) => job.priority === 'prefetch');
    return queuedMs < PREFETCH_QUEUED_MS || (hasOnlyPrefetches && orders.length < PREFETCH_DEPTH);
  }

  /** In each round, shares the backlog out anew and gives one order to each drive that has room. */
  private serve(priority: Priority, now: number, orders: Order<Tag>[]): void {
    const backlog = this.backlogs[priority];
    for (let issued = true; issued && backlog.groups.length > 0;) {
      issued = false;
      let round: Round<LiveJob<Tag>> | undefined;
      for (const [drive, estimate] of this.estimates.entries()) {
        if (!this.hasRoom(drive, priority)) continue;
        round ??= this.level(priority, now);
        const piece = round.pull(drive) ?? (this.deservesProbe(drive, now) ? round.probe(drive) : undefined);
        if (!piece) continue;
        const order = { ...piece, drive, bytes: piece.count * this.blockBytes[drive] };
        piece.job.inFlight += 1;
        estimate.issue(order.bytes, now);
        this.inFlight[drive].push(order);
        orders.push(order);
        issued = true;
      }
    }
  }

  private level(priority: Priority, now: number): Round<LiveJob<Tag>> {
    const rates = this.estimates.map((estimate, drive) => estimate.rate(now) / this.blockBytes[drive]);
    const busy = this.estimates.map((estimate) => estimate.busyFor(now));
    this.backlogs[priority].level(rates, busy);
    return new Round(this.backlogs[priority], rates, this.minBlocks, priority === 'prefetch');
  }

  private deservesProbe(drive: number, now: number): boolean {
    const { reads, lastActive, steadyRate } = this.estimates[drive];
    const patience = Math.max(MIN_PROBE_MS, (PROBE_PATIENCE * this.minBlocks * this.blockBytes[drive]) / steadyRate);
    return reads === 0 && lastActive > -Infinity && now - lastActive >= patience;
  }
}
