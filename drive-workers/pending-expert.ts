// One expert that the coordinator has asked for, from its wait for a slot until it is released.
import { UserError } from '../support/errors.js';
import type { ReadJob, Priority } from './dispatch/dispatcher.js';
import type { LandedPiece, OnPiece } from './expert-supply.js';
import type { PlannedPiece } from './slabs/slot-layout.js';
import type { Slot } from './slabs/slot-pool.js';

/** One try at filling one slot. A stuck read, or a block that every holder failed on, starts another. */
export interface Attempt {
  readonly owner: PendingExpert;
  readonly slot: Slot;
  readonly pieces: PlannedPiece[];
  readonly drives: Set<number>;
  /** Who is told of each piece as it lands. */
  follower: { readonly pieceBytes: number; readonly onPiece: OnPiece } | undefined;
}

/** The pause before each further try at an expert whose holders have all failed. */
const RETRY_DELAYS_MS = [50, 500];

export class PendingExpert {
  readonly landed: Promise<readonly LandedPiece[]>;
  /** The dispatcher's job, while the expert has a slot. */
  job: ReadJob<Attempt> | undefined;
  pieces: readonly LandedPiece[] | undefined;
  retryTimer: NodeJS.Timeout | undefined;
  resolve!: (pieces: readonly LandedPiece[]) => void;
  #reject!: (error: Error) => void;
  #retries = 0;
  #causes: Map<string, string> | undefined;

  constructor(
    readonly layer: number,
    readonly expert: number,
    public priority: Priority,
  ) {
    this.landed = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.#reject = reject;
    });
    this.landed.catch(() => undefined); // Nobody awaits a prefetch that turns out not to be needed.
  }

  get name(): string {
    return `expert ${this.expert} of layer ${this.layer}`;
  }

  /** `isFinal` says that the drive has been waited for already, so another try would only double the wait. */
  blame(path: string, cause: string, isFinal: boolean): void {
    (this.#causes ??= new Map()).set(path, cause);
    if (isFinal) this.#retries = Infinity;
  }

  /** Undefined when there is to be no further try. */
  nextRetryDelay(): number | undefined {
    return this.#causes && RETRY_DELAYS_MS.at(this.#retries++);
  }

  /** `otherwise` is the cause when no drive has been blamed. */
  fail(otherwise: string): void {
    const causes = [...(this.#causes ?? [])].map(([path, cause]) => `drive ${path}: ${cause}`);
    this.#reject(new UserError(`cannot read ${this.name}: ${causes.join('; ') || otherwise}`));
  }
}
