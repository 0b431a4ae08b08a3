// Chooses the blocks that each drive holds, within the drives' capacities. It touches no file. A drive's slice of an
// expert is the blocks that it holds of it, and the slice's width is their number.
import { holderMasks } from '../../drive-workers/dispatch/stretches.js';
import { UserError } from '../../support/errors.js';
import { BLOCKS_PER_EXPERT, expertIndex, type ExpertGeometry } from '../../model/expert-geometry.js';
import { formatBytes, sum } from '../../support/units.js';
import { ALL_BLOCKS, blocksOf, countOf, hasBlock, rangeSet, rangesOf, type BlockSet } from './block-set.js';
import { expertCount, heldBlocks, layoutFrom, rankExperts, type Layout } from './plan.js';
import { syntheticLayers, type SimulatedLayer } from '../simulator/workload.js';
import { storeOverhead } from '../store/store.js';
import { fluidFinishes } from './fluid.js';
import { chooseSlices } from './slices.js';
import { layoutBytes, sliceBytes, storedBlockBytes } from './stored-size.js';
import { chooseWidths, type DriveRoom, type ExpertGroup } from './widths.js';

export interface PlannerDrive {
  /** The rate is in bytes a second, and the capacity in bytes. */
  readonly rate: number;
  readonly capacity: number;
  /** A fixed drive is never written: it holds what `existing` says, and nothing else. */
  readonly isFixed?: boolean;
}

export interface PlannerInput {
  readonly geometry: ExpertGeometry;
  readonly drives: readonly PlannerDrive[];
  /** What the drives hold already. It stays where it is unless the room is needed. */
  readonly existing?: Layout;
  /** Reads by `expertIndex`. */
  readonly usage?: Float64Array;
  /** How many drives may be lost. */
  readonly survive?: number;
  /** Counts the blocks at their packed size. */
  readonly packExperts?: boolean;
}

/** A drive too small for its share may hold only the busiest experts, at these multiples of its fair width. */
const CONCENTRATIONS = [1.25, 1.75, 2.5, BLOCKS_PER_EXPERT];
/** A ranking transfers poorly to other text, so layouts are judged on reads of which only this part follows it. */
const TRUST_IN_USAGE = 0.5;
const JUDGED_LAYERS = 300;
/** How often a packed layout is made again with corrected block sizes, before the largest size is assumed. */
const SIZE_CORRECTIONS = 5;

export const capacityInBlocks = (
  geometry: ExpertGeometry,
  capacity: number,
  blockBytes = geometry.blockBytes,
): number => Math.max(0, Math.floor((capacity - storeOverhead(geometry)) / blockBytes + 1e-6));

class Planner {
  private readonly experts: number;
  private readonly existing: Layout;
  private readonly copies: number;
  private readonly rooms: DriveRoom[];
  /** What the writable drives must supply, for each pattern of `existing`. */
  private readonly needs: Pick<ExpertGroup, 'need' | 'reach'>[];
  private readonly ranking: number[];

  /** `blockSizes` is the mean room that a block takes on each drive, if that is not its raw size. */
  constructor(
    private readonly input: PlannerInput,
    blockSizes?: readonly number[],
  ) {
    const { geometry, drives, usage } = input;
    this.experts = expertCount(geometry);
    this.existing = input.existing ?? { patterns: [drives.map(() => 0n)], patternOf: new Uint32Array(this.experts) };
    this.copies = (input.survive ?? 0) + 1;
    const totalRate = sum(drives.map(({ rate }) => rate));
    this.rooms = drives.map(({ rate, capacity, isFixed }, drive) => ({
      blocks: isFixed ? 0 : capacityInBlocks(geometry, capacity, blockSizes?.[drive]),
      fairWidth: (BLOCKS_PER_EXPERT * rate) / totalRate,
    }));
    this.needs = this.existing.patterns.map((sets) => this.needOf(sets));
    this.ranking = rankExperts(geometry, usage);
  }

  plan(): Layout {
    this.refuseShortage();
    const evenly = this.rooms.map(() => undefined);
    const keeps = this.lay(evenly, true);
    const even = keeps ?? this.lay(evenly, false);
    if (!even) throw new UserError('the drives cannot hold enough copies of every expert; add room on another drive');
    const { geometry, usage } = this.input;
    const isShort = ({ blocks, fairWidth }: DriveRoom): boolean => blocks > 0 && blocks < fairWidth * this.experts;
    if (!usage || !this.rooms.some(isShort)) return even;
    const concentrated = CONCENTRATIONS.map((factor) => {
      const widths = this.rooms.map((room) =>
        isShort(room) ? Math.min(BLOCKS_PER_EXPERT, Math.ceil(room.fairWidth * factor)) : undefined,
      );
      return this.lay(widths, keeps !== undefined);
    });
    const layers = syntheticLayers(geometry, JUDGED_LAYERS, usage, TRUST_IN_USAGE);
    const judged = [even, ...concentrated.filter((layout) => layout !== undefined)].map((layout) => ({
      layout,
      time: this.timeOf(layout, layers),
    }));
    return judged.reduce((leader, next) => (next.time < leader.time * 0.99 ? next : leader)).layout;
  }

  private timeOf({ patterns, patternOf }: Layout, layers: readonly SimulatedLayer[]): number {
    const { geometry, drives } = this.input;
    const rates = drives.map(({ rate }) => rate);
    const holders = patterns.map((sets) => holderMasks(sets.map(rangesOf)).held);
    const times = layers.map(({ layer, experts }) => {
      const blocks = experts.flatMap((expert) => holders[patternOf[expertIndex(geometry, layer, expert)]]);
      return Math.max(...fluidFinishes(blocks, rates));
    });
    return sum(times);
  }

  private needOf(sets: readonly BlockSet[]): Pick<ExpertGroup, 'need' | 'reach'> {
    const fixed = sets.filter((_, drive) => this.input.drives[drive].isFixed);
    const missing = blocksOf(ALL_BLOCKS)
      .map((block) => this.copies - fixed.filter((set) => hasBlock(set, block)).length)
      .filter((copies) => copies > 0);
    return { need: sum(missing), reach: missing.length };
  }

  private refuseShortage(): void {
    const { drives } = this.input;
    const [need, reach] = (['need', 'reach'] as const).map((field) =>
      this.existing.patternOf.reduce((total, pattern) => total + this.needs[pattern][field], 0),
    );
    // One drive counts for at most one copy, however large it is.
    const lacking = need - sum(this.rooms.map(({ blocks }) => Math.min(blocks, reach)));
    if (lacking <= 0) return;
    const blockBytes = storedBlockBytes(this.input);
    const size = formatBytes(this.experts * BLOCKS_PER_EXPERT * blockBytes);
    const goal =
      this.copies === 1 ? `hold the ${size} of experts` : `keep the ${size} of experts on ${this.copies} drives each`;
    const fix = drives.length < this.copies ? 'add a drive' : 'add a drive, or give a small one more capacity';
    throw new UserError(`${formatBytes(lacking * blockBytes)} of room is lacking to ${goal}; ${fix}`);
  }

  /** `concentrated` gives the width at which a drive holds only the busiest experts, or undefined for all experts. */
  private lay(concentrated: readonly (number | undefined)[], keepsExisting: boolean): Layout | undefined {
    const { drives } = this.input;
    const widths = chooseWidths(this.groups(concentrated, keepsExisting), this.rooms);
    if (!widths) return undefined;
    const problem = {
      rates: drives.map(({ rate }) => rate),
      isFixed: drives.map(({ isFixed }) => isFixed ?? false),
      copies: this.copies,
    };
    const solved = new Map<string, BlockSet[] | undefined>();
    const layout = layoutFrom(this.experts, (expert) => {
      const pattern = this.existing.patternOf[expert];
      const own = widths.map((byExpert) => byExpert[expert]);
      const key = `${pattern}:${own.join()}`;
      if (!solved.has(key)) solved.set(key, chooseSlices(problem, this.existing.patterns[pattern], own));
      return solved.get(key) ?? [];
    });
    return layout.patterns.some(({ length }) => length === 0) ? undefined : layout;
  }

  private groups(concentrated: readonly (number | undefined)[], keepsExisting: boolean): ExpertGroup[] {
    const { existing, rooms } = this;
    const held = heldBlocks(existing);
    const keeps = rooms.map(({ blocks }, drive) => keepsExisting && held[drive] <= blocks);
    const leasts = existing.patterns.map((sets) => sets.map((set, drive) => (keeps[drive] ? countOf(set) : 0)));
    const groups = new Map<string, ExpertGroup & { experts: number[] }>();
    this.ranking.forEach((expert, rank) => {
      const pattern = existing.patternOf[expert];
      const least = leasts[pattern];
      const most = concentrated.map((width, drive) => {
        if (width === undefined) return BLOCKS_PER_EXPERT;
        return Math.max(least[drive], rank * width < rooms[drive].blocks ? width : 0);
      });
      const { need, reach } = this.needs[pattern];
      const key = `${need}:${reach}:${least.join()}:${most.join()}`;
      const group = groups.get(key) ?? { experts: [], need, reach, least, most };
      groups.set(key, group);
      group.experts.push(expert);
    });
    return [...groups.values()];
  }
}

/** A packed block's mean size on a drive depends on how many scale blocks its slices take in, which the layout decides. */
function planPacked(input: PlannerInput): Layout {
  const { geometry, drives, existing } = input;
  const mean = storedBlockBytes(input);
  const sizesIn = (layout: Layout): number[] => {
    const blocks = heldBlocks(layout);
    return layoutBytes(geometry, layout, () => true).map((bytes, drive) => bytes / blocks[drive] || mean);
  };
  let sizes = existing ? sizesIn(existing) : drives.map(() => mean);
  for (let corrections = 0; corrections <= SIZE_CORRECTIONS; corrections += 1) {
    const layout = new Planner(input, sizes).plan();
    const [actual, blocks] = [sizesIn(layout), heldBlocks(layout)];
    const fits = ({ capacity, isFixed }: PlannerDrive, drive: number): boolean =>
      isFixed === true || blocks[drive] <= capacityInBlocks(geometry, capacity, actual[drive]);
    if (drives.every(fits)) return layout;
    // After the first corrections sizes only grow, so that two layouts cannot alternate.
    sizes = actual.map((size, drive) => (corrections < 2 ? size : Math.max(size, sizes[drive])));
  }
  const largest = sliceBytes(geometry, rangeSet(0, 1), true);
  return new Planner(input, sizes.fill(largest)).plan();
}

/** Throws a UserError that says how much room is lacking, if any is. */
export const planLayout = (input: PlannerInput): Layout =>
  input.packExperts ? planPacked(input) : new Planner(input).plan();
