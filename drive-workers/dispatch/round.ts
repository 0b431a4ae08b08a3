// One round of dispatching: given each drive's share of the backlog, chooses the blocks that it reads next.
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import type { Backlog, Group, Stretch } from './backlog.js';
import type { BlockRange, HolderMasks } from './stretches.js';

/** A piece is due to a drive when the drive's share covers at least this fraction of it. */
const DUE_SHARE = 0.6;
/** A prefetch in flight delays the demand reads that follow it, so it is short. */
const PREFETCH_BLOCKS = 13;

interface Carvable<Job> {
  cutsLeft: number;
  readonly masks: HolderMasks;
  readonly waiting: Stretch<Job>[];
}

type Piece<Job> = BlockRange & { readonly job: Job };

/** Whether an expert is too small to be cut into two pieces of `minBlocks`. */
export const isTiny = (minBlocks: number): boolean => minBlocks * 2 > BLOCKS_PER_EXPERT;

export class Round<Job extends Carvable<Job>> {
  constructor(
    private readonly backlog: Backlog<Job>,
    private readonly rates: readonly number[],
    private readonly minBlocks: number,
    private readonly isPrefetch: boolean,
  ) {}

  /** The drive's next piece, or nothing if other drives would finish all the waiting blocks sooner. */
  pull(drive: number): Piece<Job> | undefined {
    const seed = this.firstStretch(drive, (stretch) => this.isDue(stretch, drive));
    return seed && this.carve(seed, drive, this.budget(seed.job, drive));
  }

  /** The smallest piece that the drive could read, due or not, to measure its rate again. */
  probe(drive: number): Piece<Job> | undefined {
    const seed = this.firstStretch(drive, ({ job, count }) => job.cutsLeft > 0 || count <= this.minBlocks);
    return seed && this.carve(seed, drive, this.minBlocks);
  }

  /** Finds the earliest expert that the drive can help with, and its stretch whose holders have the least bandwidth. */
  private firstStretch(drive: number, accepts: (stretch: Stretch<Job>) => boolean): Stretch<Job> | undefined {
    let best: Stretch<Job> | undefined;
    for (const group of this.backlog.groups) {
      const [stretch] = group.stretches;
      if (!((group.mask >> drive) & 1) || (best && stretch.turn > best.turn) || !accepts(stretch)) continue;
      if (!best || stretch.turn < best.turn || this.bandwidth(group) < this.bandwidth(best.group)) best = stretch;
    }
    return best;
  }

  private bandwidth({ drives }: Group<Job>): number {
    return drives.reduce((total, drive) => total + this.rates[drive], 0);
  }

  /** Whether the drive's share covers most of the least it could take. The largest share always does. */
  private isDue({ job, group, count }: Stretch<Job>, drive: number): boolean {
    const share = group.shares[drive];
    const least = job.cutsLeft > 0 && count >= 2 * this.minBlocks ? this.minBlocks : count;
    return share >= least * DUE_SHARE || group.drives.every((other) => group.shares[other] <= share);
  }

  /**
   * How many blocks to take: about the drive's part of one expert, so that experts land one by one; more while the
   * backlog is long; and at most half of its share, so that the last pieces are small and the drives end together.
   */
  private budget(job: Job, drive: number): number {
    const share = this.backlog.shareOf(drive);
    if (isTiny(this.minBlocks)) return share / DUE_SHARE;
    const total = this.backlog.groups.reduce((blocks, { amount }) => blocks + amount, 0);
    const part = Math.max((1.25 * BLOCKS_PER_EXPERT * share) / total, share / 10);
    const most = job.cutsLeft > this.rates.length ? share / 2 : share;
    return Math.max(this.minBlocks, Math.round(Math.min(part, most, this.isPrefetch ? PREFETCH_BLOCKS : Infinity)));
  }

  /** Takes about `budget` blocks, from `seed` and on into the neighbouring stretches. */
  private carve(seed: Stretch<Job>, drive: number, budget: number): Piece<Job> {
    const { job } = seed;
    // Cutting from the side that has no waiting neighbour leaves the rest of the expert in one run.
    const isBacked = job.waiting.some(({ first, count }) => first + count === seed.first);
    let first = isBacked ? seed.first + seed.count : seed.first;
    let end = first;
    for (let next: Stretch<Job> | undefined = seed; next; next = this.neighbour(job, drive, first, end)) {
      const taken = this.blocksToTake(next, drive, budget - (end - first), next === seed);
      if (taken === 0) break;
      if (next.first === end) next.first = end += taken;
      else first -= taken;
      next.group.shares[drive] = Math.max(0, next.group.shares[drive] - taken);
      this.backlog.shrink(next, taken);
      if (next.count > 0) {
        job.cutsLeft -= 1;
        break;
      }
      job.waiting.splice(job.waiting.indexOf(next), 1);
    }
    return { job, first, count: end - first };
  }

  /** A waiting stretch that touches [first, end) within one run of the drive, and is due to it. */
  private neighbour(job: Job, drive: number, first: number, end: number): Stretch<Job> | undefined {
    return job.waiting.find((stretch) => {
      const joint = stretch.first === end ? end : stretch.first + stretch.count === first ? first : -1;
      if (joint < 0 || !(((stretch.group.mask & ~job.masks.starts[joint]) >> drive) & 1)) return false;
      // A tiny read costs the same at any length, so it goes on for as far as the drive can.
      return isTiny(this.minBlocks) || this.isDue(stretch, drive);
    });
  }

  private blocksToTake({ job, group, count }: Stretch<Job>, drive: number, budget: number, isSeed: boolean): number {
    const wanted = Math.min(budget, Math.round(group.shares[drive]));
    const isSoleDemand = group.drives.length === 1 && !this.isPrefetch;
    const isWhole = isSoleDemand || job.cutsLeft === 0 || count < Math.max(wanted, this.minBlocks) + this.minBlocks;
    if (isSeed) return isWhole ? count : Math.max(wanted, this.minBlocks);
    if (isWhole) return count <= budget + 1 ? count : 0;
    return wanted >= this.minBlocks ? wanted : 0;
  }
}
