// One layer's write-backs: copies of the VRAM cache's victims to slab slots, from which the RAM cache then serves them.
import type { ExpertRead, ExpertSupply, LandedPiece } from '../../drive-workers/expert-supply.js';
import type { WriteBack } from '../../gpu-worker/experts/device-experts.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { sum } from '../../support/units.js';
import type { VramEntry } from './cache.js';

/** A write-back takes as long as an upload, and one that falls behind holds up the next upload into its slot. */
const WRITE_BACKS_PER_UPLOAD = 0.7;

const ignore = (): void => undefined;

function landedRead(pieces: readonly LandedPiece[], release: () => void): ExpertRead {
  return {
    landed: Promise.resolve(pieces),
    piecesNow: () => pieces,
    isCacheable: () => true,
    follow: ignore,
    promote: ignore,
    release,
  };
}

export class WriteBacks {
  /** Each victim with its copy, by the expert that takes its place. */
  readonly victims = new Map<number, WriteBack & { readonly expert: number }>();

  /** `uploads` is how many experts the layer has yet to upload. */
  constructor(
    private readonly supply: ExpertSupply,
    private readonly expertBytes: number,
    private readonly uploads: number,
  ) {}

  /** The read is good once the pass has run. The device has checked the victim, so it comes back with no checksums. */
  order(successor: number, expert: number, { slot: cacheSlot, source }: VramEntry): ExpertRead | undefined {
    const hasTime = this.victims.size + 1 <= WRITE_BACKS_PER_UPLOAD * this.uploads;
    const slot = hasTime ? this.supply.borrowSlot() : undefined;
    if (!slot) return undefined;
    const { slab, offset } = slot;
    let pieces: LandedPiece[] = [{ slab, offset, blocks: BLOCKS_PER_EXPERT }];
    let bytes = this.expertBytes;
    // A packed cache slot is a copy of the slab slot that it was uploaded from, so each piece returns to its place.
    if (this.supply.packedSlotBytes !== undefined) {
      pieces = (source.piecesNow() ?? []).map(({ blocks, storedBytes, inPackedSlot = 0 }) => ({
        ...{ slab, offset: offset + inPackedSlot, blocks, storedBytes, inPackedSlot },
      }));
      const { inPackedSlot = 0, storedBytes = [] } = pieces[pieces.length - 1];
      bytes = inPackedSlot + sum(storedBytes);
    }
    this.victims.set(successor, { expert, cacheSlot, slab, offset, bytes });
    return landedRead(pieces, () => {
      // RAM may drop the victim again within the layer's turn. A read may then get the slot, so the copy must not be made.
      this.victims.delete(successor);
      slot.release();
    });
  }
}
