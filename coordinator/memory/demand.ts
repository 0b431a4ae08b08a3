// The device memory that open sequences and a pass take, and the limits on both that a given room allows.
import { MAX_SPECULATIVE_ROWS, workspaceBytes } from '../../gpu-worker/models/k3/footprint.js';
import { cacheCapacity, kdaInputFloats, stateBytes, stateShape } from '../../gpu-worker/models/k3/state-shape.js';
import { UserError } from '../../support/errors.js';
import { sum } from '../../support/units.js';
import type { PlanInput } from './plan-input.js';

/** Room for `least` positions is always held, so that short conversations never move the cache or a layer. */
const DEFAULT_CONTEXT = { least: 4096, most: 262_144, step: 1024 };
const MAX_PASS_ROWS = 65_536;
/** Of the device's budget: the most that a default context takes, and what a full pool still leaves for a pass. */
const SHARE = { context: 0.25, pass: 0.05 };

/** The largest count from `least` to `most` that `fits`, or else `least`. */
function largestFitting(least: number, most: number, fits: (count: number) => boolean): number {
  if (least >= most) return least;
  const middle = Math.ceil((least + most) / 2);
  return fits(middle) ? largestFitting(middle, most, fits) : largestFitting(least, middle - 1, fits);
}

export interface Limits {
  /** The most positions of one sequence. */
  readonly context: number;
  /** The most positions of all open sequences together. */
  readonly contextPool: number;
  /** The widest pass that fits beside a full pool. One sweep of the experts serves that many prompt tokens. */
  readonly passRows: number;
}

export class Demand {
  readonly parallel: number;
  readonly chunkRows: number;
  /** The workspace of any decoding pass, which is held at all times. */
  readonly standingWorkspaceBytes: number;
  /** One short conversation, for which room is held at all times too. */
  readonly standingSequenceBytes: number;
  /** The context that is planned for when nothing more fits. */
  readonly leastContext: number;
  readonly mostContext: number;
  private readonly outputRows: number;
  private readonly leastRows: number;
  private readonly positionBytes: number;
  /** A sequence's recurrent state, and the journal of its speculative rows. */
  private readonly sequenceBytes: number;

  constructor(private readonly input: PlanInput) {
    const { config, device, drafts, options } = input;
    if (options.context !== undefined && options.context > config.maxPositions) {
      throw new UserError(`--context ${options.context} is past the model’s ${config.maxPositions} positions`);
    }
    const shape = stateShape(config, drafts.drafterCacheWidths);
    const journalBytes = drafts.maxWidth && 4 * (drafts.maxWidth + 1) * shape.kdaLayers * kdaInputFloats(config);
    this.parallel = options.parallel ?? 1;
    // A CPU gains nothing from wider chunks, which would only outgrow its caches.
    this.chunkRows = device.freeBytes > 0 ? 1024 : 256;
    this.outputRows = this.parallel * (drafts.maxWidth + 1);
    this.leastRows = Math.max(MAX_SPECULATIVE_ROWS, this.outputRows);
    this.positionBytes = stateBytes(shape, 1) - stateBytes(shape, 0);
    this.sequenceBytes = stateBytes(shape, 0) + journalBytes;
    this.leastContext = options.context ?? Math.min(config.maxPositions, DEFAULT_CONTEXT.least);
    this.mostContext = options.context ?? Math.min(config.maxPositions, DEFAULT_CONTEXT.most);
    this.standingWorkspaceBytes = this.workspace(this.leastRows);
    this.standingSequenceBytes = this.sequenceBytes + this.positionBytes * this.standingPositions;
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
    const { maxBufferBytes } = this.input.device;
    const fits = (rows: number): boolean => this.ofPass(rows) <= room && this.workspace(rows) <= maxBufferBytes;
    return largestFitting(this.leastRows, Math.min(contextPool, MAX_PASS_ROWS), fits);
  }

  /** `room` is all that the cache and the spine can give up, on a device whose whole budget is `total`. */
  limitsWithin(room: number, total: number): Limits {
    const { parallel, leastContext, mostContext } = this;
    const forPool = room - Math.min(SHARE.pass * total, this.ofMostRows());
    const affordable = largestFitting(
      leastContext,
      mostContext,
      (context) => context * this.positionBytes <= SHARE.context * total && this.ofPool(context, context) <= forPool,
    );
    const context = affordable === mostContext ? affordable : affordable - (affordable % DEFAULT_CONTEXT.step);
    const contextPool = largestFitting(context, parallel * context, (pool) => this.ofPool(pool, context) <= forPool);
    return { context, contextPool, passRows: this.widestPass(room - this.ofPool(contextPool, context), contextPool) };
  }

  private get standingPositions(): number {
    return Math.min(this.leastContext, DEFAULT_CONTEXT.least);
  }

  private beyondStanding(sequences: number, positions: number): number {
    const morePositions = Math.max(0, positions - this.standingPositions);
    return Math.max(0, sequences - 1) * this.sequenceBytes + morePositions * this.positionBytes;
  }

  private workspace(rows: number): number {
    const { chunkRows, outputRows } = this;
    return workspaceBytes(this.input.config, { rows, chunkRows, outputRows });
  }
}

/** The positions that a sequence's caches may have room for, with its next speculative rows. */
const capacityFor = (length: number, context: number): number => cacheCapacity(length + MAX_SPECULATIVE_ROWS, context);
