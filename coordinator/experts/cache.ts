// Which experts stay in VRAM and RAM. Decoding scans the layers in a cycle, which defeats one shared LRU, so each
// layer has its own room, and an expert gets in only by being likelier than the one it would replace. The likeliest are
// in VRAM, whose victims go back to RAM, and once both tiers are full no expert is in both.
import type { ExpertRead } from '../../drive-workers/expert-supply.js';
import { sum } from '../../support/units.js';

/**
 * VRAM cache slots that belong to no layer. An expert is uploaded to one of these while its victim is still being copied
 * out of another, and staging borrows them too.
 */
const SPARE_VRAM_SLOTS = 12;
/** A write-back slows the uploads beside it, so it is made only for an expert that is this many times likelier. */
const SWAP_MARGIN = 1.1;

/** Of `slots` dealt out to the layers in turn, how many `layer` gets. */
const shareOf = (slots: number, layer: number, layers: number): number =>
  Math.max(0, Math.ceil((slots - layer) / layers));

/** The expert of least value, if that is below `bar`. */
function coldest(experts: Iterable<number>, bar: number, value: (expert: number) => number): number | undefined {
  let found: number | undefined;
  for (const expert of experts) {
    const own = value(expert);
    if (own >= bar) continue;
    found = expert;
    bar = own;
  }
  return found;
}

export interface VramEntry {
  readonly slot: number;
  /** The read that it was uploaded from. It may have been released, and then tells only how its pieces lie. */
  readonly source: ExpertRead;
}

/** One layer's turn at the cache. */
export interface CacheTurn {
  /** How likely each of the layer's experts is to be chosen next. */
  readonly heat: Float32Array;
  /** The experts that the layer is about to run. */
  readonly inUse: ReadonlyMap<number, unknown>;
  /** Orders the copy of a victim to a slab slot, and returns that as a read; or undefined if there is no time or room. */
  writeBack(expert: number, entry: VramEntry): ExpertRead | undefined;
}

export class LayerCache {
  readonly vram = new Map<number, VramEntry>();
  /** Each cached expert's read, which keeps its slab slot until it is released. */
  readonly ram = new Map<number, ExpertRead>();
  private vramRoom = 0;
  private lastHeat: Float32Array | undefined;

  constructor(
    private ramRoom: number,
    /** A stack that all the layers of its device share. Whoever takes a slot and gives it to no layer puts it back. */
    readonly freeVramSlots: number[],
  ) {}

  has(expert: number): boolean {
    return this.vram.has(expert) || this.ram.has(expert);
  }

  /** Drops the experts in slots numbered `slots` or more, and then the coldest, until `room` are left. */
  resizeVram(room: number, slots: number): void {
    this.vramRoom = room;
    for (const [expert, { slot }] of this.vram) if (slot >= slots) this.vram.delete(expert);
    for (const expert of this.hottestFirst(this.vram).slice(room)) this.vram.delete(expert);
  }

  /** Drops the experts in slabs numbered `slabs` or more, and then the coldest, until `room` are left. */
  resizeRam(room: number, slabs: number): void {
    this.ramRoom = room;
    for (const [expert, read] of this.ram)
      if (!read.piecesNow()?.every(({ slab }) => slab < slabs)) this.dropFromRam(expert);
    for (const expert of this.hottestFirst(this.ram).slice(room)) this.dropFromRam(expert);
  }

  /** The slot that `expert` is to stay in, if it deserves one. `stagedIn` is a cache slot that has it already. */
  admitToVram(expert: number, source: ExpertRead, turn: CacheTurn, stagedIn?: number): number | undefined {
    this.lastHeat = turn.heat;
    const hasSlot = stagedIn !== undefined || this.freeVramSlots.length > 0;
    let homeward: [victim: number, read: ExpertRead] | undefined;
    if (this.vram.size >= this.vramRoom) {
      homeward = hasSlot ? this.writeBackVictim(expert, turn) : undefined;
      const victim = homeward?.[0] ?? this.spareVictim(expert, turn);
      if (victim === undefined) return undefined;
      if (homeward) this.vram.delete(victim);
      else this.dropFromVram(victim);
    }
    const slot = stagedIn ?? this.freeVramSlots.pop();
    if (slot !== undefined) this.vram.set(expert, { slot, source });
    if (homeward && !this.admitToRam(...homeward, turn)) throw new Error('a victim was written back for nothing');
    return slot;
  }

  /**
   * Returns whether the cache has taken over `read`, and will release it. An expert in use that this evicts is not
   * released: its read passes to the layer.
   */
  admitToRam(expert: number, read: ExpertRead, turn: CacheTurn): boolean {
    if (this.ram.size >= this.ramRoom) {
      const victim = this.ramVictim(turn);
      if (victim === undefined || this.ramValue(victim, turn) >= this.ramValue(expert, turn)) return false;
      if (turn.inUse.has(victim)) this.ram.delete(victim);
      else this.dropFromRam(victim);
    }
    this.ram.set(expert, read);
    return true;
  }

  forget(expert: number): void {
    this.dropFromVram(expert);
    this.dropFromRam(expert);
  }

  private hottestFirst(tier: ReadonlyMap<number, unknown>): number[] {
    const heatOf = (expert: number): number => this.lastHeat?.[expert] ?? 0;
    return [...tier.keys()].sort((a, b) => heatOf(b) - heatOf(a));
  }

  /** Orders the write-back of the coldest expert in VRAM, if that is worth it and RAM would keep it. */
  private writeBackVictim(expert: number, turn: CacheTurn): [victim: number, read: ExpertRead] | undefined {
    const { heat, inUse } = turn;
    const victim = coldest(this.vram.keys(), heat[expert] / SWAP_MARGIN, (held) =>
      inUse.has(held) ? Infinity : heat[held],
    );
    const entry = victim === undefined ? undefined : this.vram.get(victim);
    if (victim === undefined || !entry || this.ram.has(victim)) return undefined;
    // An expert that comes from RAM leaves its own place there.
    if (!this.ram.has(expert) && heat[victim] <= this.ramFloor(turn)) return undefined;
    const read = turn.writeBack(victim, entry);
    return read && [victim, read];
  }

  /** The coldest expert that can leave VRAM with no write-back: RAM has it too, or holds nothing colder. */
  private spareVictim(expert: number, turn: CacheTurn): number | undefined {
    const { heat, inUse } = turn;
    let ramFloor: number | undefined;
    const isSpare = (held: number): boolean =>
      heat[held] < heat[expert] &&
      !inUse.has(held) &&
      (this.ram.has(held) || heat[held] <= (ramFloor ??= this.ramFloor(turn)));
    return coldest(this.vram.keys(), heat[expert], (held) => (isSpare(held) ? heat[held] : Infinity));
  }

  /** An expert that VRAM also has is worth least. */
  private ramValue(expert: number, { heat }: CacheTurn): number {
    return this.vram.has(expert) ? -1 : heat[expert];
  }

  /** The expert that RAM would give up first. This runs for every miss before the layer's uploads can start. */
  private ramVictim({ heat, inUse }: CacheTurn): number | undefined {
    for (const held of this.vram.keys()) if (this.ram.has(held)) return held;
    let [victim, least]: [number | undefined, number] = [undefined, Infinity];
    for (const held of this.ram.keys()) {
      if (heat[held] >= least || inUse.has(held)) continue;
      victim = held;
      least = heat[held];
    }
    return victim;
  }

  /** What an expert must be worth to enter RAM. */
  private ramFloor(turn: CacheTurn): number {
    if (this.ram.size < this.ramRoom) return -Infinity;
    const victim = this.ramVictim(turn);
    return victim === undefined ? Infinity : this.ramValue(victim, turn);
  }

  private dropFromVram(expert: number): void {
    const entry = this.vram.get(expert);
    if (entry) this.freeVramSlots.push(entry.slot);
    this.vram.delete(expert);
  }

  private dropFromRam(expert: number): void {
    this.ram.get(expert)?.release();
    this.ram.delete(expert);
  }
}

interface DeviceCache {
  readonly layers: LayerCache[];
  readonly freeSlots: number[];
  vramSlots: number;
}

export class ExpertCache {
  /** One per routed layer. */
  readonly layers: readonly LayerCache[];
  private readonly devices: readonly DeviceCache[];

  /** `deviceOf` gives each routed layer's device. Every device has VRAM cache slots of its own, numbered from 0. */
  constructor(
    layers: number,
    public ramSlots: number,
    deviceOf: readonly number[] = new Array<number>(layers).fill(0),
  ) {
    this.devices = Array.from({ length: Math.max(0, ...deviceOf) + 1 }, () => ({
      layers: [],
      freeSlots: [],
      vramSlots: 0,
    }));
    this.layers = deviceOf.map((device, layer) => {
      const cache = new LayerCache(shareOf(ramSlots, layer, layers), this.devices[device].freeSlots);
      this.devices[device].layers.push(cache);
      return cache;
    });
  }

  /** Call between passes. Experts in the device's VRAM cache slots numbered `slots` or more are dropped. */
  resizeVram(slots: number, device = 0): void {
    const own = this.devices.at(device);
    if (!own) return; // It has no routed layer.
    own.vramSlots = slots;
    const { layers, freeSlots } = own;
    const spares = this.ramSlots > 0 ? Math.min(SPARE_VRAM_SLOTS, Math.floor(slots / 4)) : 0;
    const taken = new Set<number>();
    for (const [layer, cache] of layers.entries()) {
      cache.resizeVram(shareOf(slots - spares, layer, layers.length), slots);
      for (const { slot } of cache.vram.values()) taken.add(slot);
    }
    freeSlots.length = 0;
    for (let slot = slots - 1; slot >= 0; slot--) if (!taken.has(slot)) freeSlots.push(slot);
  }

  /** Call between passes. Experts in slabs numbered `slabs` or more are dropped. */
  resizeRam(slots: number, slabs: number): void {
    this.ramSlots = slots;
    for (const [layer, cache] of this.layers.entries())
      cache.resizeRam(shareOf(slots, layer, this.layers.length), slabs);
    // Whether VRAM needs spare slots depends on there being a RAM cache.
    for (const [device, { vramSlots }] of this.devices.entries()) this.resizeVram(vramSlots, device);
  }

  ramSlotsHeld(): number {
    return sum(this.layers.map(({ ram }) => ram.size));
  }

  clear(): void {
    for (const cache of this.layers)
      for (const expert of [...cache.vram.keys(), ...cache.ram.keys()]) cache.forget(expert);
  }
}
