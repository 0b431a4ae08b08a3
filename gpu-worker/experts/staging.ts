// The GPU worker's half of staging (coordinator/experts/stager.ts): it uploads offered experts while the link is idle.
import type { LandedPiece } from '../../drive-workers/expert-supply.js';
import { spinWhile } from '../../drive-workers/stay-awake.js';
import { Stream, type Backend } from '../backend/backend.js';
import type { DeviceExperts, StagedExpert } from './device-experts.js';
import { STAGING_SLOTS } from './device-slots.js';
import type { LandingBoard } from './landing-board.js';

/** About how long the PCIe link is idle between two layers. */
const GAP_MS = 1;

export class Staging {
  /** How many uploads fit between two layers. */
  private room = STAGING_SLOTS;

  /** `board` says when an offer lands that had not when it was made. */
  constructor(
    private readonly backend: Backend,
    private readonly device: DeviceExperts,
    private readonly board: LandingBoard,
  ) {}

  measureRoom(): number {
    const times = Array.from({ length: STAGING_SLOTS }, () => this.device.timeUpload());
    return (this.room = Math.min(STAGING_SLOTS, Math.round(GAP_MS / Math.min(...times))));
  }

  /**
   * Call it with the next layer's routing queued. When the transfer stream reaches `lastUpload`, it uploads the first of
   * the `offers` that have landed, and goes on with those that land later until the room is used or the routes are ready.
   */
  upload(offers: readonly StagedExpert[], lastUpload: number): void {
    const { backend, board } = this;
    const waiting: (readonly LandedPiece[] | undefined)[] = offers.map(({ pieces }) => pieces);
    let [left, seen] = [Math.min(this.room, offers.length), 0];
    if (left === 0) return;
    const routed = backend.mark(Stream.compute);
    backend.waitFor(Stream.transfer, lastUpload); // Paces only: the later the choice, the more offers have landed.
    spinWhile(() => {
      const landings = board.take(seen, offers.length);
      seen += landings.length;
      for (const { job, pieces } of landings) waiting[job] = pieces;
      for (const [at, pieces] of waiting.entries()) {
        if (!pieces || left === 0) continue;
        this.device.stage(offers[at].cacheSlot, pieces);
        waiting[at] = undefined;
        left--;
      }
      return left > 0 && !backend.reached(Stream.compute, routed); // Paces only.
    });
  }
}
