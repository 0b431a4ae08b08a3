// Slabs cut into slots of one size, for one expert each. A slot is free only when everything that touches it has let go.
import { UserError } from '../../support/errors.js';
import { formatBytes, sum } from '../../support/units.js';
import type { ElasticSlabs } from '../expert-supply.js';
import { ALIGNMENT } from '../holder.js';
import type { Lease } from '../pending-read.js';
import { ioAddon } from '../sources/io-addon.js';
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

interface ElasticSlab {
  readonly memory: Uint8Array;
  readonly slots: number;
  isInUse: boolean;
  /** While it is out of use, those of its slots that nothing holds any more. */
  readonly idle: Slot[];
}

export class SlotPool {
  quarantined = 0;
  /** A stack, so that few pages are touched while few slots are in use. */
  #free: Slot[] = [];
  /** By their numbers among all the slabs. */
  readonly #elastic = new Map<number, ElasticSlab>();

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

  /** Appends them to `slabs`, out of use. */
  reserveElastic(slabs: Uint8Array[], { count, slotsEach: slots }: ElasticSlabs): void {
    const { slotBytes } = this.options;
    for (let left = count; left > 0; left--) {
      const memory = allocateSlab(slots * slotBytes);
      const slab = slabs.push(memory) - 1;
      const idle = Array.from({ length: slots }, (_, at) => new Slot(this, slab, at * slotBytes));
      this.#elastic.set(slab, { memory, slots, isInUse: false, idle });
    }
  }

  /** Puts the first `count` elastic slabs in use, and the others out of it. */
  useElastic(count: number): void {
    const slabs = [...this.#elastic.values()];
    for (const [at, slab] of slabs.entries()) slab.isInUse = at < count;
    const returning = slabs.slice(0, count).flatMap(({ idle }) => idle.splice(0));
    const free = [...returning.reverse(), ...this.#free];
    this.#free = [];
    for (const slot of free) this.giveBack(slot);
  }

  get available(): number {
    return Math.max(0, this.#free.length - Math.max(0, this.options.spares - this.quarantined));
  }

  /** How many slots are not lost to quarantine, be they free or not. */
  get usable(): number {
    const elastic = sum([...this.#elastic.values()].map(({ slots, isInUse }) => (isInUse ? slots : 0)));
    return this.options.slots + elastic - Math.max(0, this.quarantined - this.options.spares);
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
    const slab = this.#elastic.get(slot.slab);
    if (!slab || slab.isInUse) this.#free.push(slot);
    else if (slab.idle.push(slot) === slab.slots) ioAddon().dropPages(slab.memory);
  }
}
