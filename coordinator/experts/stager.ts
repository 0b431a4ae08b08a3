// Latency trick: staging, which uploads a layer's experts before the layer has been planned.
//
// The PCIe link would be idle for over a millisecond, from a layer's last upload until the next layer's orders arrive, and
// each upload that is made meanwhile saves 0.3 ms in a layer that is bound by uploads. So the likeliest experts are
// offered before the routes are known, from the RAM cache and from prefetches that may yet land, and the GPU worker takes
// the best that are there when the link falls idle. Once the routes are known, some that they ask for follow at once.
import type { ExpertRead, LandedPiece } from '../../drive-workers/expert-supply.js';
import { STAGING_SLOTS, stagingSlot } from '../../gpu-worker/experts/device-slots.js';
import { MOST_OFFERS, type OfferBoard, type StagedExpert } from '../../gpu-worker/experts/offer-board.js';
import type { LayerCache } from './cache.js';

/** Planning a layer takes about as long as computing its routes, so there is time for this many times the room. */
const ROOMS_UNTIL_PLANNED = 2.5;

/** A layer's likely experts. */
export interface Candidates {
  /** The look-ahead's trusted guesses, best first. */
  readonly guessed: readonly number[];
  /** How likely each expert is to be chosen, whatever the guesses. */
  readonly heat: Float32Array | undefined;
}

export interface Offer {
  readonly cacheSlot: number;
  /** What the GPU worker has been told to upload, once the expert has landed. */
  pieces: readonly LandedPiece[] | undefined;
}

type Prefetches = ReadonlyMap<number, ExpertRead>;

/** The read that an expert would be uploaded from, unless VRAM has it. */
const sourceOf = (expert: number, { vram, ram }: LayerCache, prefetches: Prefetches): ExpertRead | undefined =>
  vram.has(expert) ? undefined : (ram.get(expert) ?? prefetches.get(expert));

/** An expert that the cache cannot keep may be too large for one of its slots. */
const piecesOf = (read: ExpertRead | undefined): Offer['pieces'] =>
  read?.isCacheable() ? read.piecesNow() : undefined;

export class Stager {
  /** How many uploads fit before a layer's routes are known. */
  room = 0;
  private readonly offers = new Map<number, Offer>();
  /** Those of the device that the offered experts go to. */
  private freeVramSlots: number[] = [];
  private stagingSlotsTaken = 0;

  constructor(private readonly board: OfferBoard) {}

  /** Offers the guesses. RAM's hottest are seldom right, so they only fill room that would stay empty. */
  offer(cache: LayerCache, prefetches: Prefetches, { guessed, heat }: Candidates): StagedExpert[] {
    this.cancel();
    this.board.forgetLanded();
    const offerUpTo = (most: number, experts: readonly number[]): void => {
      for (const expert of experts) {
        if (this.offers.size >= most) return;
        const read = this.offers.has(expert) ? undefined : sourceOf(expert, cache, prefetches);
        const offer = read && this.add(cache, expert, piecesOf(read));
        if (offer && !offer.pieces) this.postOnLanding(this.offers.size - 1, expert, read, offer);
      }
    };
    offerUpTo(this.most(), guessed);
    if (heat && this.offers.size < this.room) {
      const hottestFirst = [...cache.ram.keys()].sort((a, b) => heat[b] - heat[a]);
      offerUpTo(this.room, hottestFirst);
    }
    return [...this.offers.values()].map((offer) => ({ ...offer }));
  }

  /**
   * Tells the GPU worker of `needed` experts that have landed, those on offer first, and hands over all their offers.
   * Slots that no expert stays in must be freed.
   */
  settle(cache: LayerCache, prefetches: Prefetches, needed: ReadonlyMap<number, unknown>): Map<number, Offer> {
    const listed: Offer[] = [];
    // The slots of wrong offers are not used again here, since the worker takes a staged slot to hold what was asked for.
    for (const expert of new Set([...this.offers.keys(), ...needed.keys()])) {
      if (listed.length >= this.most()) break;
      const pieces = needed.has(expert) ? piecesOf(sourceOf(expert, cache, prefetches)) : undefined;
      const offer = pieces && (this.offers.get(expert) ?? this.add(cache, expert, pieces));
      if (offer && (offer.pieces ??= pieces) === pieces) listed.push(offer);
    }
    this.board.postNeeded(listed);
    const taken = new Map([...this.offers].filter(([expert]) => needed.has(expert)));
    for (const expert of taken.keys()) this.offers.delete(expert);
    this.cancel();
    return taken;
  }

  cancel(): void {
    for (const { cacheSlot } of this.offers.values()) if (cacheSlot >= 0) this.freeVramSlots.push(cacheSlot);
    this.offers.clear();
    this.stagingSlotsTaken = 0;
  }

  private most(): number {
    return Math.min(MOST_OFFERS, Math.round(ROOMS_UNTIL_PLANNED * this.room));
  }

  /** A free slot of the VRAM cache is used if there is one, so that the expert can stay there should it deserve to. */
  private add({ freeVramSlots }: LayerCache, expert: number, pieces: Offer['pieces']): Offer | undefined {
    if (freeVramSlots.length === 0 && this.stagingSlotsTaken === STAGING_SLOTS) return undefined;
    this.freeVramSlots = freeVramSlots;
    const offer = { cacheSlot: freeVramSlots.pop() ?? stagingSlot(this.stagingSlotsTaken++), pieces };
    this.offers.set(expert, offer);
    return offer;
  }

  private postOnLanding(index: number, expert: number, read: ExpertRead, offer: Offer): void {
    const post = (): void => {
      if (this.offers.get(expert) !== offer) return;
      offer.pieces = piecesOf(read);
      if (offer.pieces) this.board.postLanded(index, offer.pieces);
    };
    read.landed.then(post, () => undefined);
  }
}
