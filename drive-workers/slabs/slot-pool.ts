// Slabs cut into slots of one size, for one expert each. A slot is free only when everything that touches it has let go.
import { UserError } from '../../support/errors.js';
import { formatBytes } from '../../support/units.js';
import { ALIGNMENT } from '../holder.js';
import type { Lease } from '../pending-read.js';
import { allocateAligned, MAX_ALIGNED_BYTES } from './aligned-memory.js';

export interface SlotPoolOptions {
  readonly slots: number;
  /** Extra slots that are held back to stand in for quarantined ones. */
  readonly spares: number;
  readonly slotBytes: number;
  readonly maxSlabBytes: number;
}

function allocateSlab(bytes: number): Uint8Array {
  try {
    return allocateAligned(bytes);
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    throw new UserError(`cannot allocate another ${formatBytes(bytes)} for experts; lower --cache-gb or --ram-gb`);
  }
}

export class Slot implements Lease {
  quarantined = false;
  #users = 0;

  constructor(
    readonly pool: SlotPool,
    readonly slab: number,
    readonly offset: number,
  ) {}

  retain(): void {
    this.#users += 1;
  }

  drop(): void {
    if (--this.#users > 0) return;
    if (this.quarantined) this.pool.quarantined -= 1;
    this.quarantined = false;
    this.pool.giveBack(this);
  }

  quarantine(): void {
    if (!this.quarantined) this.pool.quarantined += 1;
    this.quarantined = true;
  }
}

export class SlotPool {
  quarantined = 0;
  /** A stack, so that few pages are touched while few slots are in use. */
  readonly #free: Slot[] = [];

  /** Its slabs are appended to `slabs`. */
  constructor(
    slabs: Uint8Array[],
    private readonly options: SlotPoolOptions,
  ) {
    const { slots, spares, slotBytes, maxSlabBytes } = options;
    const slabBytes = Math.floor(Math.min(maxSlabBytes, MAX_ALIGNED_BYTES) / ALIGNMENT) * ALIGNMENT;
    const perSlab = Math.max(1, Math.floor(slabBytes / slotBytes));
    for (let left = slots + spares; left > 0; left -= perSlab) {
      const count = Math.min(left, perSlab);
      const slab = slabs.push(allocateSlab(count * slotBytes)) - 1;
      for (let at = 0; at < count; at++) this.#free.push(new Slot(this, slab, at * slotBytes));
    }
    this.#free.reverse();
  }

  get available(): number {
    return Math.max(0, this.#free.length - Math.max(0, this.options.spares - this.quarantined));
  }

  /** How many slots are not lost to quarantine, be they free or not. */
  get usable(): number {
    return this.options.slots - Math.max(0, this.quarantined - this.options.spares);
  }

  /** Whether quarantine has taken more slots than there were spares. */
  get isShort(): boolean {
    return this.quarantined > this.options.spares;
  }

  take(): Slot | undefined {
    const slot = this.available > 0 ? this.#free.pop() : undefined;
    slot?.retain();
    return slot;
  }

  giveBack(slot: Slot): void {
    this.#free.push(slot);
  }
}
