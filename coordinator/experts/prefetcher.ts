// Reads the next layer's likely experts in idle drive time, as far as its guesses have been coming true.
import type { ExpertRead, ExpertSupply } from '../../drive-workers/expert-supply.js';
import type { K3Config } from '../../model/types.js';

/** Below this precision, a guess's wasted reads get in the way of real ones more than its hits help. */
const LEAST_PRECISION = 0.3;
const PROBE_EVERY = 7;
const LEARNING_RATE = 1 / 32;
/** In a pass this wide nearly every expert is needed, and one that this many rows guess is as good as certain. */
const WIDE = { rows: 1024, votes: 4 };

interface Guess {
  readonly expert: number;
  /** An index into `precision`. */
  readonly kind: number;
}

export class Prefetcher {
  /** The next layer's prefetches, by expert. */
  reads = new Map<number, ExpertRead>();
  /** How often guesses of each rank came true. Layers that start a residual block are harder to guess, and have a second set. */
  private readonly precision: Float64Array;
  private declined = 0;
  private guesses: Guess[] = [];

  constructor(
    private readonly config: K3Config,
    private readonly supply: ExpertSupply,
    /** The most prefetches for one layer. */
    private readonly maxReads: number,
  ) {
    this.precision = new Float64Array(2 * config.moe.perToken).fill(LEAST_PRECISION);
  }

  /** A short prompt never leaves the drives idle. While guesses are failing, a few are still made to notice a change. */
  wantsGuesses(rows: number, isDecoding: boolean): boolean {
    if (!isDecoding) return rows >= WIDE.rows;
    return this.precision.some((share) => share > LEAST_PRECISION) || this.declined++ % PROBE_EVERY === 0;
  }

  /** `ids` are the guessed routes, `perToken` a row. Returns the reads that it started. */
  hint(layer: number, ids: Int32Array, isDecoding: boolean, isCached: (expert: number) => boolean): ExpertRead[] {
    const likely = isDecoding ? this.byRank(layer, ids, isCached) : byVotes(ids).filter((expert) => !isCached(expert));
    for (const expert of likely.slice(0, this.maxReads))
      this.reads.set(expert, this.supply.read(layer, expert, 'prefetch'));
    return [...this.reads.values()];
  }

  /** Of one row's guesses, those of the ranks that have been coming true. */
  trusted(layer: number, ids: Int32Array): number[] {
    const guesses = [...ids.subarray(0, this.config.moe.perToken)];
    return guesses.filter((_, rank) => this.precision[this.firstKind(layer) + rank] > LEAST_PRECISION);
  }

  /** Hands over the reads of `needed` experts and cancels the rest. Guesses are scored even if they were not read. */
  settle(needed: ReadonlyMap<number, unknown>): Map<number, ExpertRead> {
    for (const { expert, kind } of this.guesses) {
      this.precision[kind] += LEARNING_RATE * (Number(needed.has(expert)) - this.precision[kind]);
    }
    const { reads } = this;
    for (const [expert, read] of reads) {
      if (needed.has(expert)) continue;
      read.release();
      reads.delete(expert);
    }
    this.guesses = [];
    this.reads = new Map();
    return reads;
  }

  cancel(): void {
    this.guesses = [];
    this.settle(new Map());
  }

  private firstKind(layer: number): number {
    return layer % this.config.blockSize === 0 ? this.config.moe.perToken : 0;
  }

  private byRank(layer: number, ids: Int32Array, isCached: (expert: number) => boolean): number[] {
    const { perToken } = this.config.moe;
    const firstKind = this.firstKind(layer);
    const guesses = new Map<number, Guess>();
    for (let rank = 0; rank < perToken; rank++) {
      for (let at = rank; at < ids.length; at += perToken) {
        const expert = ids[at];
        if (!guesses.has(expert) && !isCached(expert)) guesses.set(expert, { expert, kind: firstKind + rank });
      }
    }
    this.guesses = [...guesses.values()];
    return this.guesses.filter(({ kind }) => this.precision[kind] > LEAST_PRECISION).map(({ expert }) => expert);
  }
}

function byVotes(ids: Int32Array): number[] {
  const votes = new Map<number, number>();
  for (const expert of ids) votes.set(expert, (votes.get(expert) ?? 0) + 1);
  return [...votes]
    .filter(([, count]) => count >= WIDE.votes)
    .sort((a, b) => b[1] - a[1])
    .map(([expert]) => expert);
}
