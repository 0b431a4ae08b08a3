// Decides which blocks of one expert each drive holds, given how many, and changes as little as it can.
import { drivesOf } from '../../drive-workers/dispatch/level.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { blocksOf, rangeSet, unionOf, type BlockSet } from './block-set.js';
import { apportion } from './apportion.js';
import { fluidFinishes } from './fluid.js';

export interface SliceProblem {
  readonly rates: readonly number[];
  /** Drives whose holdings cannot change. */
  readonly isFixed: readonly boolean[];
  readonly copies: number;
}

const BLOCKS = Array.from({ length: BLOCKS_PER_EXPERT }, (_, block) => block);
/** A new run costs a read for every expert, so it must relieve drives that end this much later. */
const RELIEF_WORTH_A_RUN = 0.02;

/** The item with the highest score, comparing the scores' entries in order. */
function best<Item>(items: readonly Item[], scoreOf: (item: Item) => readonly number[]): Item | undefined {
  let found: { item: Item; score: readonly number[] } | undefined;
  for (const item of items) {
    const score = scoreOf(item);
    const differs = score.findIndex((value, at) => value !== found?.score[at]);
    if (!found || score[differs] > found.score[differs]) found = { item, score };
  }
  return found?.item;
}

class Slicer {
  /** For each block, a bit mask of the drives that hold it. */
  private readonly holders = BLOCKS.map(() => 0);
  private readonly room: number[];
  private readonly writable: number[];

  constructor(
    private readonly problem: SliceProblem,
    held: readonly BlockSet[],
    widths: readonly number[],
  ) {
    this.room = [...widths];
    this.writable = [...widths.keys()].filter((drive) => !problem.isFixed[drive]);
    held.forEach((set, drive) => blocksOf(set).forEach((block) => this.toggle(drive, block)));
  }

  /** Undefined if some block could not be given enough holders. */
  solve(): BlockSet[] | undefined {
    for (const drive of this.writable) while (this.room[drive] < 0) this.dropOne(drive, 0);
    if (!this.cover()) return undefined;
    this.widen();
    return this.room.map((_, drive) =>
      unionOf(BLOCKS.filter((block) => this.holds(drive, block)).map((block) => rangeSet(block, 1))),
    );
  }

  private holds(drive: number, block: number): boolean {
    return ((this.holders[(block + BLOCKS_PER_EXPERT) % BLOCKS_PER_EXPERT] >> drive) & 1) === 1;
  }

  private toggle(drive: number, block: number): void {
    this.room[drive] += this.holds(drive, block) ? 1 : -1;
    this.holders[block] ^= 1 << drive;
  }

  private copiesOf(block: number): number {
    return drivesOf(this.holders[block]).length;
  }

  /** How many of the block's two neighbours the drive holds. The last block counts as next to the first. */
  private touching(drive: number, block: number): number {
    return Number(this.holds(drive, block - 1)) + Number(this.holds(drive, block + 1));
  }

  /** Drops a block that has more than `above` copies, from the end of a run if it can. */
  private dropOne(drive: number, above: number): boolean {
    const block = best(
      BLOCKS.filter((at) => this.holds(drive, at) && this.copiesOf(at) > above),
      (at) => [Math.min(this.copiesOf(at), this.problem.copies + 1), -this.touching(drive, at), this.copiesOf(at)],
    );
    if (block !== undefined) this.toggle(drive, block);
    return block !== undefined;
  }

  /** Deals out the missing copies in runs that are in proportion to the drives' rates. */
  private cover(): boolean {
    const { rates, copies } = this.problem;
    const laps = Array.from({ length: copies }, (_, lap) => BLOCKS.filter((block) => this.copiesOf(block) <= lap));
    const missing = laps.flat();
    const limits = this.room.map((room, drive) =>
      this.problem.isFixed[drive] ? 0 : Math.min(room, laps[copies - 1].length),
    );
    const quotas = apportion(missing.length, rates, limits);
    for (const block of missing) {
      const able = this.writable.filter((drive) => !this.holds(drive, block));
      const drive =
        able.find((at) => quotas[at] > 0 && this.room[at] > 0) ??
        able.find((at) => this.room[at] > 0) ??
        able.find((at) => this.dropOne(at, copies));
      if (drive === undefined) return false;
      quotas[drive] -= 1;
      this.toggle(drive, block);
    }
    return true;
  }

  /** Drives take spare blocks in turns: those that relieve a later drive, else ones next to their runs. */
  private widen(): void {
    let ends = fluidFinishes(this.holders, this.problem.rates);
    const hasRoom = (drive: number): boolean => this.room[drive] > 0;
    for (let growing = this.writable.filter(hasRoom); growing.length > 0; growing = growing.filter(hasRoom)) {
      for (const drive of growing) {
        const reliefOf = (block: number): number => {
          const relief = Math.min(...drivesOf(this.holders[block]).map((other) => ends[other])) - ends[drive];
          return Math.max(0, Math.floor(relief / RELIEF_WORTH_A_RUN));
        };
        const bandwidthOf = (block: number): number =>
          drivesOf(this.holders[block]).reduce((total, other) => total + this.problem.rates[other], 0);
        const block = best(
          BLOCKS.filter((at) => !this.holds(drive, at)),
          (at) => [reliefOf(at), Math.min(1, this.touching(drive, at)), -bandwidthOf(at)],
        );
        if (block === undefined) return;
        const relieves = reliefOf(block) > 0;
        this.toggle(drive, block);
        if (relieves) ends = fluidFinishes(this.holders, this.problem.rates);
      }
    }
  }
}

export function chooseSlices(
  problem: SliceProblem,
  held: readonly BlockSet[],
  widths: readonly number[],
): BlockSet[] | undefined {
  const fixedOnly = held.map((set, drive) => (problem.isFixed[drive] ? set : 0n));
  return new Slicer(problem, held, widths).solve() ?? new Slicer(problem, fixedOnly, widths).solve();
}
