// Which experts stay in VRAM and RAM. Decoding scans the layers in a cycle, which defeats one shared LRU, so each
// layer has its own room, and an expert gets in only by being likelier than the one it would replace.
import type { ExpertRead } from '../../drive-workers/expert-supply.js';
import { sum } from '../../support/units.js';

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

export class LayerCache {
  /** Each cached expert's VRAM cache slot. */
  readonly vram = new Map<number, number>();
  /** Each cached expert's read, which keeps its slab slot until it is released. */
  readonly ram = new Map<number, ExpertRead>();
  private freeVramSlots: number[] = [];

  constructor(private readonly ramRoom: number) {}

  has(expert: number): boolean {
    return this.vram.has(expert) || this.ram.has(expert);
  }

  setVramSlots(slots: readonly number[]): void {
    const free = new Set(slots);
    for (const [expert, slot] of this.vram) if (!free.delete(slot)) this.vram.delete(expert);
    this.freeVramSlots = [...free].reverse();
  }

  /**
   * The slot to upload `expert` into, if it deserves one. Nothing moves from VRAM back to RAM, so an expert is
   * replaced only if RAM has it too, or holds nothing colder.
   */
  admitToVram(expert: number, heat: Float32Array, inUse: ReadonlyMap<number, unknown>): number | undefined {
    let slot = this.freeVramSlots.pop();
    if (slot === undefined && this.vram.size > 0) {
      const ramFloor = this.ramFloor(heat);
      const isSpare = (held: number): boolean => !inUse.has(held) && (heat[held] <= ramFloor || this.ram.has(held));
      const victim = coldest(this.vram.keys(), heat[expert], (held) => (isSpare(held) ? heat[held] : Infinity));
      if (victim === undefined) return undefined;
      slot = this.vram.get(victim);
      this.vram.delete(victim);
    }
    if (slot !== undefined) this.vram.set(expert, slot);
    return slot;
  }

  /** Returns whether the cache has taken over `read`, and will release it. */
  admitToRam(expert: number, read: ExpertRead, heat: Float32Array, inUse: ReadonlyMap<number, unknown>): boolean {
    if (this.ram.size >= this.ramRoom) {
      const value = (held: number): number => (inUse.has(held) ? Infinity : this.ramValue(held, heat));
      const victim = coldest(this.ram.keys(), this.ramValue(expert, heat), value);
      if (victim === undefined) return false;
      this.dropFromRam(victim);
    }
    this.ram.set(expert, read);
    return true;
  }

  forget(expert: number): void {
    const slot = this.vram.get(expert);
    if (slot !== undefined) this.freeVramSlots.push(slot);
    this.vram.delete(expert);
    this.dropFromRam(expert);
  }

  /** An expert that VRAM also has is worth least, so that once both tiers are full they hold different experts. */
  private ramValue(expert: number, heat: Float32Array): number {
    return this.vram.has(expert) ? -1 : heat[expert];
  }

  /** What an expert must be worth to enter RAM. */
  private ramFloor(heat: Float32Array): number {
    if (this.ram.size < this.ramRoom) return -Infinity;
    let least = Infinity;
    for (const held of this.ram.keys()) least = Math.min(least, this.ramValue(held, heat));
    return least;
  }

  dropFromRam(expert: number): void {
    this.ram.get(expert)?.release();
    this.ram.delete(expert);
  }
}

export class ExpertCache {
  /** One per routed layer. */
  readonly layers: readonly LayerCache[];

  constructor(layers: number, ramSlots: number) {
    this.layers = Array.from({ length: layers }, (_, layer) => new LayerCache(shareOf(ramSlots, layer, layers)));
  }

  /** Experts in VRAM cache slots numbered `slots` or more are dropped. */
  resizeVram(slots: number): void {
    const count = this.layers.length;
    for (const [layer, cache] of this.layers.entries()) {
      cache.setVramSlots(Array.from({ length: shareOf(slots, layer, count) }, (_, turn) => turn * count + layer));
    }
  }

  ramSlotsHeld(): number {
    return sum(this.layers.map(({ ram }) => ram.size));
  }

  clear(): void {
    for (const cache of this.layers)
      for (const expert of [...cache.vram.keys(), ...cache.ram.keys()]) cache.forget(expert);
  }
}
