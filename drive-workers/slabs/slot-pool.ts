// The slabs, cut into slots of one expert each. A slot is free only when everything that touches it has let go.
import { UserError } from '../../support/errors.js';
import { formatBytes } from '../../support/units.js';
import { allocateAligned, MAX_ALIGNED_BYTES } from './aligned-memory.js';
import { ALIGNMENT } from '../holder.js';

export interface Slot {
  readonly slab: number;
  readonly offset: number;
  users: number;
  quarantined: boolean;
}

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

export class SlotPool {
  readonly slabs: Uint8Array[] = [];
  /** A stack, so that few pages are touched while few slots are in use. */
  readonly #free: Slot[] = [];
  readonly #spares: number;
  #quarantined = 0;

  constructor({ slots, spares, slotBytes, maxSlabBytes }: SlotPoolOptions) {
    const slabBytes = Math.floor(Math.min(maxSlabBytes, MAX_ALIGNED_BYTES) / ALIGNMENT) * ALIGNMENT;
    const perSlab = Math.max(1, Math.floor(slabBytes / slotBytes));
    for (let left = slots + spares; left > 0; left -= perSlab) {
      const count = Math.min(left, perSlab);
      const slab = this.slabs.push(allocateSlab(count * slotBytes)) - 1;
      for (let at = 0; at < count; at++)
        this.#free.push({ slab, offset: at * slotBytes, users: 0, quarantined: false });
    }
    this.#free.reverse();
    this.#spares = spares;
  }

  get available(): number {
    return Math.max(0, this.#free.length - Math.max(0, this.#spares - this.#quarantined));
  }

  /** Whether quarantine has taken more slots than there were spares. */
  get isShort(): boolean {
    return this.#quarantined > this.#spares;
  }

  take(): Slot | undefined {
    const slot = this.available > 0 ? this.#free.pop() : undefined;
    if (slot) this.retain(slot);
    return slot;
  }

  retain(slot: Slot): void {
    slot.users += 1;
  }

  drop(slot: Slot): void {
    if (--slot.users > 0) return;
    if (slot.quarantined) this.#quarantined -= 1;
    slot.quarantined = false;
    this.#free.push(slot);
  }

  /** Marks a slot that a read blocked in the kernel may write to at any time. */
  quarantine(slot: Slot): void {
    if (!slot.quarantined) this.#quarantined += 1;
    slot.quarantined = true;
  }
}
