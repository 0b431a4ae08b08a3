// The blocks that no drive has been asked for yet, grouped by the drives that could serve them.
// Sharing the work out (level.ts) looks only at the groups, of which there are few however many experts wait.
import { drivesOf, level, type SharedWork } from './level.js';

export interface Group<Job> extends SharedWork {
  readonly mask: number;
  amount: number;
  /** Sorted by `turn`, the place of their expert in the queue. */
  readonly stretches: Stretch<Job>[];
}

/** Neighbouring blocks of one expert that the same drives could serve. */
export interface Stretch<Job> {
  readonly job: Job;
  readonly turn: number;
  readonly group: Group<Job>;
  first: number;
  count: number;
}

const EFFORT = { tolerance: 0.2, sweeps: 8 };

export class Backlog<Job> {
  readonly groups: Group<Job>[] = [];

  constructor(private readonly driveCount: number) {}

  add(job: Job, turn: number, mask: number, first: number, count: number): Stretch<Job> {
    let group = this.groups.find((candidate) => candidate.mask === mask);
    if (!group) {
      const shares = new Array<number>(this.driveCount).fill(0);
      group = { mask, drives: drivesOf(mask), amount: 0, shares, stretches: [] };
      this.groups.push(group);
      // Work with few holders is placed first, and the rest flows around it.
      this.groups.sort((a, b) => a.drives.length - b.drives.length);
    }
    const stretch = { job, turn, group, first, count };
    let at = group.stretches.length;
    while (at > 0 && group.stretches[at - 1].turn > turn) at -= 1;
    group.stretches.splice(at, 0, stretch);
    group.amount += count;
    return stretch;
  }

  /** Takes `count` blocks out of a stretch; the caller moves `first` if they came off its front. */
  shrink(stretch: Stretch<Job>, count: number): void {
    const { group } = stretch;
    stretch.count -= count;
    group.amount -= count;
    if (stretch.count === 0) group.stretches.splice(group.stretches.indexOf(stretch), 1);
    if (group.amount === 0) this.groups.splice(this.groups.indexOf(group), 1);
  }

  /** `rates` are blocks a millisecond, and `busy` the milliseconds that each drive needs for what it has. */
  level(rates: readonly number[], busy: readonly number[]): void {
    level(this.groups, rates, [...busy], EFFORT);
  }

  shareOf(drive: number): number {
    let blocks = 0;
    for (const group of this.groups) blocks += group.shares[drive];
    return blocks;
  }
}
