// Latency trick: staging, which uploads the next layer's likeliest experts from the RAM cache before its routes are known.
//
// The PCIe link is idle for about 1 ms, from a layer's last upload until the next layer's routes arrive. That is time for
// three uploads at 55 GB/s, and each one that turns out to be needed saves 0.3 ms in a layer that is bound by uploads.
import { stagingSlot, type StagedExpert } from '../../gpu-worker/experts/device-experts.js';
import type { LayerCache } from './cache.js';

export class Stager {
  /** How many uploads fit between two layers. */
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

  /** Hands over the chosen experts' staging slots, which stay valid until the next are chosen. */
  take(): ReadonlyMap<number, number> {
    const { slots } = this;
    this.slots = new Map();
    return slots;
  }
}
