// The slabs of one supply: chooses for each attempt at an expert between a packed slot and a full-size one.
import { BLOCKS_PER_EXPERT, type ExpertGeometry } from '../../model/expert-geometry.js';
import { sum } from '../../support/units.js';
import type { ExpertSupplyOptions } from '../expert-supply.js';
import type { BlockRun, Drive } from '../holder.js';
import type { Destination, PendingRead } from '../pending-read.js';
import { cutIntoPieces, rangesOfRuns } from '../pieces.js';
import { ioAddon } from '../sources/io-addon.js';
import { packedSlotBytes, type Places } from './slot-layout.js';
import { SlotPool, type Slot } from './slot-pool.js';
import { packedLengths, type SlotSizes } from './slot-sizes.js';

/** What kind of slot an attempt needs, and how to use one. */
export interface SlotRequest {
  readonly pool: SlotPool;
  fill(slot: Slot): Destination;
}

const isPacked = ({ packedBytes }: BlockRun): boolean => packedBytes !== undefined;

export class ExpertSlots {
  /** The elastic ones come last. */
  readonly slabs: Uint8Array[] = [];
  readonly slabsInUse: Uint8Array[];
  /** The slots that the RAM cache may keep. */
  readonly main: SlotPool;
  /** The few full-size slots beside packed ones. */
  readonly extra: SlotPool | undefined;
  readonly #fixedSlabs: number;

  constructor(
    private readonly geometry: ExpertGeometry,
    private readonly drives: readonly Drive[],
    private readonly sizes: SlotSizes,
    { slots, elasticSlabs, maxSlabBytes }: ExpertSupplyOptions,
  ) {
    // A hung drive blocks at most one slot per reading thread. With no other drive, there is nothing to retry on.
    const common = { maxSlabBytes, spares: drives.length > 1 ? ioAddon().readingThreads : 0 };
    this.main = new SlotPool(this.slabs, { ...common, slots, slotBytes: sizes.slotBytes });
    if (sizes.extraSlots > 0)
      this.extra = new SlotPool(this.slabs, {
        ...common,
        slots: sizes.extraSlots,
        slotBytes: sizes.layout.fullSlotBytes,
      });
    this.slabsInUse = [...this.slabs];
    this.#fixedSlabs = this.slabs.length;
    if (elasticSlabs) this.main.reserveElastic(this.slabs, elasticSlabs);
  }

  useElasticSlabs(count: number): void {
    this.main.useElastic(count);
    this.slabsInUse.splice(0, Infinity, ...this.slabs.slice(0, this.#fixedSlabs + count));
  }

  request(read: PendingRead, isUsable: (drive: number) => boolean): SlotRequest {
    const { drives, sizes } = this;
    const held = drives.map(({ holder }) => holder.locate(read.layer, read.expert));
    const packedPlaces = this.extra && this.#packedPlaces(read, held, isUsable);
    const places = packedPlaces ?? sizes.layout.fullPlaces;
    const allowed = (runs: readonly BlockRun[]): readonly BlockRun[] => (packedPlaces ? runs.filter(isPacked) : runs);
    return {
      pool: packedPlaces ? this.main : (this.extra ?? this.main),
      fill: (slot) => ({
        lease: slot,
        blocks: BLOCKS_PER_EXPERT,
        holdings: held.map((runs) => rangesOfRuns(allowed(runs))),
        hasOneDrive: drives.length === 1,
        leavesOutCopies: packedPlaces !== undefined && !held.every((runs) => runs.every(isPacked)),
        plan: (drive, range, mostBlocks) =>
          cutIntoPieces(allowed(drives[drive].holder.locate(read.layer, read.expert)), range, mostBlocks, (...piece) =>
            sizes.layout.piece(slot, places, ...piece),
          ),
      }),
    };
  }

  /** Undefined if the expert is too large for a packed slot, or a raw copy may have to serve some of it. */
  #packedPlaces(
    read: PendingRead,
    held: readonly (readonly BlockRun[])[],
    isUsable: (drive: number) => boolean,
  ): Places | undefined {
    const { geometry, sizes } = this;
    const candidates: BlockRun[] = [];
    const hasRawCopy = !held.every((runs) => runs.every(isPacked));
    if (hasRawCopy && read.losses > 0) return undefined;
    for (const [drive, runs] of held.entries()) if (!hasRawCopy || isUsable(drive)) candidates.push(...runs);
    const lengths = packedLengths(candidates, geometry.blockBytes);
    const fits = lengths !== undefined && packedSlotBytes(geometry, sum(lengths)) <= sizes.slotBytes;
    return fits ? sizes.layout.packedPlaces(lengths) : undefined;
  }
}
