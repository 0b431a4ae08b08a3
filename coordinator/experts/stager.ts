// Latency trick: staging, which uploads the next layer's likeliest experts before its routes are known.
//
// The PCIe link is idle for about a millisecond, from a layer's last upload until the next layer has been planned. That is
// time for three uploads at 55 GB/s, and each one that turns out to be needed saves 0.3 ms in a layer that is bound by
// uploads. This file offers more experts than that, from the RAM cache and from prefetches that may yet land. The GPU
// worker takes the best of those that are there when the link falls idle.
import type { ExpertRead, LandedPiece } from '../../drive-workers/expert-supply.js';
import type { StagedExpert } from '../../gpu-worker/experts/device-experts.js';
import { STAGING_SLOTS, stagingSlot } from '../../gpu-worker/experts/device-slots.js';
import { MOST_OFFERS, type LandingBoard } from '../../gpu-worker/experts/landing-board.js';
import type { LayerCache } from './cache.js';

/** A layer's likely experts. */
export interface Candidates {
  /** The look-ahead's trusted guesses, best first. */
  readonly guessed: readonly number[];
  readonly prefetches: ReadonlyMap<number, ExpertRead>;
  /** How likely each expert is to be chosen, whatever the guesses. */
  readonly heat: Float32Array | undefined;
}

export interface Offer {
  readonly cacheSlot: number;
  /** What the GPU worker has been told to upload, once the expert has landed. */
  pieces: readonly LandedPiece[] | undefined;
}

export class Stager {
  /** How many uploads fit between two layers. */
  room = 0;
  private readonly offers = new Map<number, Offer>();
  /** Those of the device that the offered experts go to. */
  private freeVramSlots: number[] = [];

  /** `board` tells the GPU worker of offers that land after they were made. */
  constructor(private readonly board: LandingBoard) {}

  /** A free slot of the VRAM cache is used if there is one, so that the expert can stay there should it deserve to. */
  offer(cache: LayerCache, candidates: Candidates): StagedExpert[] {
    this.cancel();
    this.board.clear();
    this.freeVramSlots = cache.freeVramSlots;
    let stagingSlots = 0;
    for (const [expert, read] of this.likeliest(cache, candidates)) {
      if (this.freeVramSlots.length === 0 && stagingSlots === STAGING_SLOTS) break;
      const cacheSlot = this.freeVramSlots.pop() ?? stagingSlot(stagingSlots++);
      const offer: Offer = { cacheSlot, pieces: read.isCacheable() ? read.piecesNow() : undefined };
      if (!offer.pieces) this.postOnLanding(this.offers.size, expert, read, offer);
      this.offers.set(expert, offer);
    }
    return [...this.offers.values()].map((offer) => ({ ...offer }));
  }

  /** Hands over the offers of the experts that are `needed`. Slots that no expert stays in must be freed. */
  take(needed: ReadonlyMap<number, unknown>): Map<number, Offer> {
    const taken = new Map([...this.offers].filter(([expert]) => needed.has(expert)));
    for (const expert of taken.keys()) this.offers.delete(expert);
    this.cancel();
    return taken;
  }

  cancel(): void {
    for (const { cacheSlot } of this.offers.values()) if (cacheSlot >= 0) this.freeVramSlots.push(cacheSlot);
    this.offers.clear();
  }

  /** The guesses that VRAM lacks. RAM's hottest are seldom right, so they only fill room that would stay empty. */
  private likeliest({ ram, vram }: LayerCache, { guessed, prefetches, heat }: Candidates): Map<number, ExpertRead> {
    const chosen = new Map<number, ExpertRead>();
    const chooseUpTo = (most: number, experts: readonly number[]): void => {
      for (const expert of experts) {
        const read = vram.has(expert) ? undefined : (ram.get(expert) ?? prefetches.get(expert));
        if (read && chosen.size < most) chosen.set(expert, read);
      }
    };
    chooseUpTo(Math.min(MOST_OFFERS, 2 * this.room), guessed);
    if (!heat || chosen.size >= this.room) return chosen;
    const hottestFirst = [...ram.keys()].sort((a, b) => heat[b] - heat[a]);
    chooseUpTo(this.room, hottestFirst);
    return chosen;
  }

  private postOnLanding(job: number, expert: number, read: ExpertRead, offer: Offer): void {
    const post = (pieces: readonly LandedPiece[]): void => {
      // An expert that the cache cannot keep may be too large for one of its slots.
      if (this.offers.get(expert) === offer && read.isCacheable())
        this.board.post({ job, pieces: (offer.pieces = pieces) });
    };
    read.landed.then(post, () => undefined);
  }
}
