// The GPU worker's half of staging (coordinator/experts/stager.ts): it uploads experts while the link would be idle,
// first on a guess while a layer's routes are computed, and then for certain while the coordinator plans the layer.
import type { LandedPiece } from '../../drive-workers/expert-supply.js';
import { spinWhile } from '../../drive-workers/stay-awake.js';
import { Stream, type Backend } from '../backend/backend.js';
import type { DeviceExperts } from './device-experts.js';
import { STAGING_SLOTS } from './device-slots.js';
import type { OfferBoard, StagedExpert } from './offer-board.js';

/** About how long it takes from a layer's last upload until the coordinator says what the next one needs. */
const GUESSING_MS = 0.7;

export class Staging {
  /** By cache slot, the mark of the transfer stream at which what has been staged there has arrived. */
  readonly marks = new Map<number, number>();
  /** How many uploads fit in GUESSING_MS. Staging is off until that has been measured. */
  private room = 0;

  constructor(
    private readonly backend: Backend,
    private readonly device: DeviceExperts,
    private readonly board: OfferBoard,
  ) {}

  measureRoom(): number {
    const times = Array.from({ length: STAGING_SLOTS }, () => this.device.timeUpload());
    return (this.room = Math.min(STAGING_SLOTS, Math.round(GUESSING_MS / Math.min(...times))));
  }

  /**
   * Call it with a layer's routing queued. It uploads the first of the `offers` that have landed, until the room is used
   * or the routes are ready. It settles for less than the very first only once the link is past `lastUpload`.
   */
  uploadLikely(offers: readonly StagedExpert[], lastUpload: number): void {
    const { backend, board, marks } = this;
    marks.clear();
    board.forgetNeeded();
    const room = Math.min(this.room, offers.length);
    if (room === 0) return;
    const uploadLanded = (most: number): void => {
      const landed = board.landed();
      for (const [index, { cacheSlot, pieces = landed.get(index) }] of offers.slice(0, most).entries())
        if (marks.size < room) this.upload(cacheSlot, pieces);
    };
    const routed = backend.mark(Stream.compute);
    uploadLanded(1);
    backend.waitFor(Stream.transfer, lastUpload); // Paces only: the later the choice, the more offers have landed.
    spinWhile(() => {
      uploadLanded(offers.length);
      return marks.size < room && !backend.reached(Stream.compute, routed); // Paces only.
    });
  }

  /** Call it soon after the routes have been sent. It waits a moment for the coordinator's first answer to them. */
  uploadNeeded(): void {
    if (this.room === 0) return;
    spinWhile(() => !this.board.hasNeeded());
    for (const { cacheSlot, pieces } of this.board.needed()) this.upload(cacheSlot, pieces);
  }

  private upload(cacheSlot: number, pieces: readonly LandedPiece[] | undefined): void {
    if (!pieces || this.marks.has(cacheSlot)) return;
    this.device.stage(cacheSlot, pieces);
    this.marks.set(cacheSlot, this.backend.mark(Stream.transfer));
  }
}
