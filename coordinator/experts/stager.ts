// Latency trick: staging, which uploads the next layer's likeliest experts from the RAM cache before its routes are known.
//
// The PCIe link is idle for about 1.25 ms, from a layer's last upload until the next layer's routes arrive. That is time for
// four uploads at 55 GB/s, and each one that turns out to be needed saves 0.3 ms in a layer that is bound by uploads.
import type { StagedExpert } from '../../gpu-worker/experts/device-experts.js';
import { stagingSlot } from '../../gpu-worker/experts/device-slots.js';
import type { LayerCache } from './cache.js';

export class Stager {
  /** How many uploads fit between two layers. */
  room = 0;
  private readonly slots = new Map<number, number>();
  /** Those of the device that the chosen experts go to. */
  private freeVramSlots: number[] = [];

  /**
   * Takes `guessed` experts first, and then the hottest. A free slot of the VRAM cache is used if there is one, so that
   * the expert can stay there should it deserve to.
   */
  choose(cache: LayerCache, guessed: readonly number[], heat: Float32Array | undefined): StagedExpert[] {
    const { ram, vram } = cache;
    const staged: StagedExpert[] = [];
    this.cancel();
    this.freeVramSlots = cache.freeVramSlots;
    if (this.room === 0 || !heat) return staged;
    for (const expert of new Set([...guessed, ...[...ram.keys()].sort((a, b) => heat[b] - heat[a])])) {
      const pieces = vram.has(expert) ? undefined : ram.get(expert)?.piecesNow();
      if (!pieces) continue;
      const cacheSlot = this.freeVramSlots.pop() ?? stagingSlot(staged.length);
      this.slots.set(expert, cacheSlot);
      if (staged.push({ cacheSlot, pieces }) === this.room) break;
    }
    return staged;
  }

  /** Hands over the slots of the chosen experts that are `needed`. Those that no expert stays in must be freed. */
  take(needed: ReadonlyMap<number, unknown>): Map<number, number> {
    const taken = new Map([...this.slots].filter(([expert]) => needed.has(expert)));
    for (const expert of taken.keys()) this.slots.delete(expert);
    this.cancel();
    return taken;
  }

  cancel(): void {
    for (const slot of this.slots.values()) if (slot >= 0) this.freeVramSlots.push(slot);
    this.slots.clear();
  }
}
