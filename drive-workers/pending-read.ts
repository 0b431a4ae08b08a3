// One expert, or one part of a spine matrix, that the coordinator has asked for, and the attempts at reading it.
import { UserError } from '../support/errors.js';
import type { BlockRange, Priority, ReadJob } from './dispatch/dispatcher.js';
import type { OnPiece } from './expert-supply.js';
import type { PlannedPiece } from './pieces.js';

/** Counts the users of the memory that an attempt reads into. */
export interface Lease {
  readonly quarantined: boolean;
  retain(): void;
  drop(): void;
  /** Says that a read which is blocked in the kernel may write to the memory at any time. */
  quarantine(): void;
}

/** Where one attempt's blocks come from, and where they go. */
export interface Destination {
  /** It has been retained once, for the attempt. */
  readonly lease: Lease;
  readonly blocks: number;
  /** By drive, the blocks that may be asked of it. */
  readonly holdings: readonly (readonly BlockRange[] | undefined)[];
  /** Whether only one drive could ever hold such blocks. */
  readonly hasOneDrive: boolean;
  /** Whether there are more copies, which only another attempt can use. */
  readonly leavesOutCopies: boolean;
  /** The reads that bring `range` from `drive`, or undefined if it no longer holds those blocks. */
  plan(drive: number, range: BlockRange, mostBlocks: number): PlannedPiece[] | undefined;
}

/** One try at filling one destination. A stuck read, or a block that every holder failed on, starts another. */
export interface Attempt {
  readonly owner: PendingRead;
  readonly destination: Destination;
  /** What has landed so far, and from which drives. */
  readonly pieces: PlannedPiece[];
  readonly drives: Set<number>;
  /** Who is told of each piece as it lands. */
  follower: { readonly pieceBytes: number; readonly onPiece: OnPiece } | undefined;
}

/** The pause before each further try at a read whose holders have all failed. */
const RETRY_DELAYS_MS = [50, 500];

export abstract class PendingRead {
  /** The dispatcher's job, during an attempt and after one that has landed. */
  job: ReadJob<Attempt> | undefined;
  retryTimer: NodeJS.Timeout | undefined;
  /** How many attempts have ended with a block that no holder gave. */
  losses = 0;
  #retries = 0;
  #causes: Map<string, string> | undefined;

  /** For the spine, `layer` and `expert` are the numbers of the matrix and of its part. */
  constructor(
    readonly kind: 'expert' | 'spine',
    readonly layer: number,
    readonly expert: number,
    public priority: Priority,
  ) {}

  abstract get name(): string;
  abstract land(attempt: Attempt): void;
  abstract fail(error: UserError): void;
  /** Asks for another attempt. */
  abstract startAgain(): void;

  /** `isFinal` says that the drive has been waited for already, so another try would only double the wait. */
  blame(path: string, cause: string, isFinal: boolean): void {
    (this.#causes ??= new Map()).set(path, cause);
    if (isFinal) this.#retries = Infinity;
  }

  /** Undefined when there is to be no further try. */
  nextRetryDelay(): number | undefined {
    return this.#causes && RETRY_DELAYS_MS.at(this.#retries++);
  }

  /** Names each drive that has been blamed, or else gives `otherwise` as the cause. */
  describeFailure(otherwise: string): string {
    const causes = [...(this.#causes ?? [])].map(([path, cause]) => `drive ${path}: ${cause}`);
    return `cannot read ${this.name}: ${causes.join('; ') || otherwise}`;
  }

  giveUp(otherwise: string): void {
    this.fail(new UserError(this.describeFailure(otherwise)));
  }
}
