// The link to the GPU is idle from a layer's last upload until the next layer's routes are known. This fills that gap
// with the experts in RAM that the next layer is likeliest to need.
import { stagingSlot, type StagedExpert } from '../../gpu-worker/experts/device-experts.js';
import type { LayerCache } from './cache.js';

export class Stager {
  /** How many uploads fit in the gap. */
  room = 0;
  private slots = new Map<number, number>();

  /** Takes `guessed` experts first, and then the hottest. */
  choose({ ram, vram }: LayerCache, guessed: readonly number[], heat: Float32Array | undefined): StagedExpert[] {
    const staged: StagedExpert[] = [];
    if (this.room === 0 || !heat) return staged;
    for (const expert of new Set([...guessed, ...[...ram.keys()].sort((a, b) => heat[b] - heat[a])])) {
      const pieces = vram.has(expert) ? undefined : ram.get(expert)?.piecesNow();
      if (!pieces) continue;
      const cacheSlot = stagingSlot(staged.length);
      this.slots.set(expert, cacheSlot);
      if (staged.push({ cacheSlot, pieces }) === this.room) break;
    }
    return staged;
  }

  /** Where the chosen experts are, until the next are chosen. */
  take(): ReadonlyMap<number, number> {
    const { slots } = this;
    this.slots = new Map();
    return slots;
  }
}
