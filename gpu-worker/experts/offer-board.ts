// Shared memory through which the coordinator tells the GPU worker what it may stage, while that worker takes no calls.
import type { LandedPiece } from '../../drive-workers/expert-supply.js';
import { STAGING_SLOTS } from './device-slots.js';
import { SIDE_BOARD_RECORDS, type LandingBoard } from './landing-board.js';

/** An expert that may be uploaded before its layer has been planned. */
export interface StagedExpert {
  readonly cacheSlot: number;
  /** Absent while it is still being read. */
  readonly pieces: readonly LandedPiece[] | undefined;
}

/** The most experts in either of the board's lists. */
export const MOST_OFFERS = SIDE_BOARD_RECORDS - 1;

export class OfferBoard {
  private readonly landings: LandingBoard;
  /** Its list ends with a record that has no pieces. */
  private readonly needs: LandingBoard;

  constructor(board: LandingBoard) {
    [this.landings, this.needs] = board.sideBoards();
  }

  /** The coordinator calls this before it makes a layer's offers. */
  forgetLanded(): void {
    this.landings.clear();
  }

  /** Says that the offer with this index, which was still being read when it was made, has landed. */
  postLanded(index: number, pieces: readonly LandedPiece[]): void {
    this.landings.post({ job: index, pieces });
  }

  landed(): Map<number, readonly LandedPiece[]> {
    return new Map(this.landings.take(0, Infinity).map(({ job, pieces }) => [job, pieces]));
  }

  /** The GPU worker calls this before it sends a layer's routes. */
  forgetNeeded(): void {
    this.needs.clear();
  }

  /** Lists experts that the routes ask for. */
  postNeeded(experts: readonly StagedExpert[]): void {
    this.needs.clear(); // The worker may not have, and reads nothing from a board that is empty.
    for (const { cacheSlot, pieces } of experts)
      if (pieces) this.needs.post({ job: STAGING_SLOTS + cacheSlot, pieces });
    this.needs.post({ job: 0, pieces: [] });
  }

  hasNeeded(): boolean {
    return this.needs.take(0, Infinity).at(-1)?.pieces.length === 0;
  }

  needed(): StagedExpert[] {
    const listed = this.needs.take(0, Infinity).filter(({ pieces }) => pieces.length > 0);
    return listed.map(({ job, pieces }) => ({ cacheSlot: job - STAGING_SLOTS, pieces }));
  }
}
