// The memory that open sequences and a pass take on one device.
import { MAX_SPECULATIVE_ROWS, workspaceBytes } from '../../gpu-worker/models/k3/footprint.js';
import { cacheCapacity } from '../../gpu-worker/models/k3/state-shape.js';
import { UserError } from '../../support/errors.js';
import { sum } from '../../support/units.js';
import { devicesOf, type DevicePart, type PlanInput } from './plan-input.js';
import { sequenceSizes, type SequenceSizes } from './sequence-sizes.js';

/** Room for `least` positions is always held, so that short conversations never move the cache or a layer. */
const DEFAULT_CONTEXT = { least: 4096, most: 262_144 };
const MAX_PASS_ROWS = 65_536;
/** Of the device's budget: the most that a default context takes, and what a full pool still leaves for a pass. */
const SHARE = { context: 0.25, pass: 0.05 };
/** For each sequence, the pool has `least` positions in a plan for throughput. States are paged to give it `wanted`. */
const POSITIONS_EACH = { least: 1024, wanted: 2048 };
/** States are also paged to give one request this much context, if its share of the device allows. */
const WANTED_CONTEXT = 65_536;
/**
 * In a plan for throughput, drafts have journals only while at most this many sequences are open. In wider passes a row
 * costs less than its journal's memory is worth, so accepted drafts run again in the next pass instead.
 */
const FEW_SEQUENCES = 16;

/** The largest count from `least` to `most` that `fits`, or else `least`. */
export function largestFitting(least: number, most: number, fits: (count: number) => boolean): number {
  if (least >= most) return least;
  const middle = Math.ceil((least + most) / 2);
  return fits(middle) ? largestFitting(middle, most, fits) : largestFitting(least, middle - 1, fits);
}

/** The longest context that is given by default, with a budget of `total`. */
export const affordableContext = (total: number, positionBytes: number): number =>
  (SHARE.context * total) / positionBytes;

export class Demand {
  readonly parallel: number;
  /** Drafts have journals while at most this many sequences are open. */
  readonly journaledSequences: number;
  readonly sizes: SequenceSizes;
  readonly chunkRows: number;
  /** The workspace of any decoding pass, which is held at all times. */
  readonly standingWorkspaceBytes: number;
  /** One short conversation, for which room is held at all times too. */
  readonly standingSequenceBytes: number;
  /** The context that is planned for when nothing more fits. */
  readonly leastContext: number;
  readonly mostContext: number;
  readonly leastPool: number;
  /** The most rows whose logits the device computes in a pass. */
  readonly outputRows: number;
  private readonly leastRows: number;

  /** Sequences beyond the first `residentSequences` have their recurrent state paged. */
  constructor(
    private readonly input: PlanInput,
    private readonly part: DevicePart,
    readonly residentSequences = input.options.parallel ?? 1,
  ) {
    const { config, device, drafts, options } = input;
    if (options.context !== undefined && options.context > config.maxPositions) {
      throw new UserError(`--context ${options.context} is past the model’s ${config.maxPositions} positions`);
    }
    this.sizes = sequenceSizes(input, part);
    this.parallel = options.parallel ?? 1;
    this.journaledSequences = options.throughput ? Math.min(FEW_SEQUENCES, residentSequences) : this.parallel;
    // A CPU gains nothing from wider chunks, which would only outgrow its caches.
    this.chunkRows = device.freeBytes > 0 ? 1024 : 256;
    const decodingRows = this.parallel * (drafts.maxWidth + 1);
    this.outputRows = part.isFirst ? decodingRows : 0;
    this.leastRows = Math.max(MAX_SPECULATIVE_ROWS, decodingRows);
    this.leastContext = options.context ?? Math.min(config.maxPositions, DEFAULT_CONTEXT.least);
    this.mostContext = options.context ?? Math.min(config.maxPositions, DEFAULT_CONTEXT.most);
    const leastEach = options.throughput ? Math.min(POSITIONS_EACH.least, this.leastContext) : 0;
    this.leastPool = Math.max(this.leastContext, this.parallel * leastEach);
    this.standingWorkspaceBytes = this.workspace(this.leastRows);
    this.standingSequenceBytes = this.ofStates(1) + this.sizes.positionBytes * this.standingPositions;
  }

  /** How many sequences must be paged to leave the pool a useful size in `room`, of a whole budget of `total`. */
  wantsPaged(room: number, total: number): number {
    const { parallel, mostContext, sizes } = this;
    const context = Math.min(mostContext, WANTED_CONTEXT, affordableContext(total, sizes.positionBytes));
    const pool = Math.max(this.leastPool, context, parallel * Math.min(mostContext, POSITIONS_EACH.wanted));
    if (this.ofStates(1) <= sizes.recordBytes) return 0;
    const forStates = room - this.passReserve(total) - (this.ofPool(pool, mostContext) - this.ofStates(parallel));
    return parallel - largestFitting(1, parallel, (resident) => this.ofStates(parallel, resident) <= forStates);
  }

  withPaged(sequences: number): Demand {
    return new Demand(this.input, this.part, this.parallel - sequences);
  }

  /** What a full pool must leave for a pass, of a budget of `total`. It has room for the drafts that run again. */
  passReserve(total: number): number {
    const { parallel, journaledSequences, input } = this;
    const decodingRows = parallel * (1 + (journaledSequences < parallel ? 2 : 1) * input.drafts.maxWidth);
    return Math.max(Math.min(SHARE.pass * total, this.ofMostRows()), this.ofPass(decodingRows));
  }

  /** The room beyond the standing one that the device must be able to give up, of a budget of `total`. */
  least(total: number): number {
    return (
      this.ofPool(this.leastPool, this.leastContext) + (this.input.options.throughput ? this.passReserve(total) : 0)
    );
  }

  /** The RAM that the paged ones among this many open sequences take. */
  inRam(sequences: number): number {
    return Math.max(0, sequences - this.residentSequences) * this.sizes.pagedBytes;
  }

  /** What sequences of these lengths take beyond the standing room. */
  ofSequences(lengths: readonly number[], context: number): number {
    const positions = sum(lengths.map((length) => Math.min(context, capacityFor(length, context))));
    return this.beyondStanding(lengths.length, positions);
  }

  /** What a pass takes beyond the standing workspace. */
  ofPass(rows: number): number {
    return Math.max(0, this.workspace(rows) - this.standingWorkspaceBytes);
  }

  /** What the widest pass that there can be any use for takes. */
  ofMostRows(): number {
    return this.ofPass(Math.min(this.parallel * this.mostContext, MAX_PASS_ROWS));
  }

  /** The most that `ofSequences` can give for `pool` positions in all, however they are divided among sequences. */
  ofPool(pool: number, context: number): number {
    const { parallel } = this;
    const grown = capacityFor(pool + (parallel - 1) * MAX_SPECULATIVE_ROWS, Infinity);
    const positions = grown + (parallel - 1) * capacityFor(0, Infinity);
    return this.beyondStanding(parallel, Math.min(parallel * context, positions));
  }

  /** The widest pass whose workspace needs at most `room` beyond the standing one. */
  widestPass(room: number, contextPool: number): number {
    const maxBufferBytes = Math.min(...devicesOf(this.input).map((device) => device.maxBufferBytes));
    const fits = (rows: number): boolean => this.ofPass(rows) <= room && this.workspace(rows) <= maxBufferBytes;
    return largestFitting(this.leastRows, Math.min(contextPool, MAX_PASS_ROWS), fits);
  }

  private get standingPositions(): number {
    return Math.min(this.leastContext, DEFAULT_CONTEXT.least);
  }

  private beyondStanding(sequences: number, positions: number): number {
    const morePositions = Math.max(0, positions - this.standingPositions);
    return this.ofStates(Math.max(1, sequences)) - this.ofStates(1) + morePositions * this.sizes.positionBytes;
  }

  /** What the recurrent states and journals of this many open sequences take, when at most `mostResident` stay. */
  private ofStates(sequences: number, mostResident = this.residentSequences): number {
    const { stateBytes, journalBytes, recordBytes } = this.sizes;
    const resident = Math.min(sequences, mostResident);
    const journals = Math.min(resident, this.journaledSequences);
    return resident * stateBytes + journals * journalBytes + (sequences - resident) * recordBytes;
  }

  private workspace(rows: number): number {
    const { chunkRows, outputRows } = this;
    return workspaceBytes(this.input.config, { rows, chunkRows, outputRows });
  }
}

/** The positions that a sequence's caches may have room for, with its next speculative rows. */
const capacityFor = (length: number, context: number): number => cacheCapacity(length + MAX_SPECULATIVE_ROWS, context);
