// One expert that the coordinator has asked for, from its wait for a slot until it is released.
import type { UserError } from '../support/errors.js';
import type { Priority } from './dispatch/dispatcher.js';
import type { ExpertRead, LandedPiece, OnPiece } from './expert-supply.js';
import { PendingRead, type Attempt } from './pending-read.js';
import type { Slot } from './slabs/slot-pool.js';

/** What hands out the slots, and so is told of every change. */
export interface ExpertQueue {
  promote(pending: PendingExpert): void;
  release(pending: PendingExpert): void;
  requeue(pending: PendingExpert): void;
  isCacheable(pending: PendingExpert): boolean;
  noteLanding(attempt: Attempt): readonly LandedPiece[];
  noteFailure(pending: PendingExpert, error: UserError): void;
}

export class PendingExpert extends PendingRead implements ExpertRead {
  landed!: Promise<readonly LandedPiece[]>;
  /** The slot of its latest attempt. */
  slot: Slot | undefined;
  #pieces: readonly LandedPiece[] | undefined;
  #resolve!: (pieces: readonly LandedPiece[]) => void;
  #reject!: (error: Error) => void;

  constructor(
    private readonly queue: ExpertQueue,
    layer: number,
    expert: number,
    priority: Priority,
  ) {
    super('expert', layer, expert, priority);
    this.expectLanding();
  }

  get name(): string {
    return `expert ${this.expert} of layer ${this.layer}`;
  }

  piecesNow(): readonly LandedPiece[] | undefined {
    return this.#pieces;
  }

  follow(pieceBytes: number, onPiece: OnPiece): void {
    if (this.job) this.job.tag.follower = { pieceBytes, onPiece };
  }

  isCacheable(): boolean {
    return this.queue.isCacheable(this);
  }

  promote(): void {
    this.queue.promote(this);
  }

  release(): void {
    this.queue.release(this);
  }

  /** Makes `landed` a new promise: at the start, and when a prefetch that has landed loses its slot. */
  expectLanding(): void {
    this.#pieces = undefined;
    this.landed = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    this.landed.catch(() => undefined); // Nobody awaits a prefetch that turns out not to be needed.
  }

  land(attempt: Attempt): void {
    this.#resolve((this.#pieces = this.queue.noteLanding(attempt)));
  }

  fail(error: UserError): void {
    this.queue.noteFailure(this, error);
    this.#reject(error);
  }

  startAgain(): void {
    this.queue.requeue(this);
  }
}
