// Carries out the memory plan between passes: it resizes the VRAM cache, and evicts layers or brings them back.
import { MAX_SPECULATIVE_ROWS } from '../../gpu-worker/models/k3/footprint.js';
import type { Tier } from '../../gpu-worker/weights/stage-stream.js';
import type { ExpertCache } from '../experts/cache.js';
import type { Gpu } from '../gpu.js';
import type { MemoryPlan } from './plan.js';
import type { SpineTraffic } from './residency.js';

export class DeviceMemory {
  /** The spine's bytes in each pass, as its layers lie now. */
  spine: SpineTraffic;
  /** Undefined while layers are being moved, and after that has failed. */
  private tiers: readonly Tier[] | undefined;
  private vramCacheSlots = 0;

  /** The device has just been loaded with `plan.tiers`. */
  constructor(
    private readonly plan: MemoryPlan,
    private readonly gpu: Gpu,
    private readonly cache: ExpertCache,
  ) {
    ({ tiers: this.tiers, spine: this.spine } = plan.residency(1, []));
  }

  /** Makes room for a pass of `passRows` rows and for open sequences of these lengths, and uses all that they leave. */
  async fit(passRows: number, lengths: readonly number[]): Promise<void> {
    const { tiers, vramCacheSlots, spine } = this.plan.residency(passRows, lengths);
    if (vramCacheSlots < this.vramCacheSlots) await this.resizeCache(vramCacheSlots);
    if (this.mustMoveLayers(tiers, spine, passRows, lengths)) {
      this.tiers = undefined;
      await this.gpu.device.placeLayers(tiers);
      [this.tiers, this.spine] = [tiers, spine];
    }
    if (vramCacheSlots > this.vramCacheSlots) await this.resizeCache(vramCacheSlots);
  }

  /** The device is being opened and loaded again, with an empty cache. */
  forget(): void {
    this.cache.resizeVram((this.vramCacheSlots = 0));
    ({ tiers: this.tiers, spine: this.spine } = this.plan.residency(1, []));
  }

  /** Lengths go up and down with speculative rows, so a layer returns only if the next of those would leave it there. */
  private mustMoveLayers(
    tiers: readonly Tier[],
    { readBytes }: SpineTraffic,
    passRows: number,
    lengths: readonly number[],
  ): boolean {
    const now = this.tiers;
    if (!now || readBytes > this.spine.readBytes) return true;
    if (tiers.every((tier, layer) => tier === now[layer])) return false;
    const longer = lengths.map((length) => length + MAX_SPECULATIVE_ROWS);
    return this.plan.residency(passRows, longer).spine.readBytes < this.spine.readBytes;
  }

  private async resizeCache(slots: number): Promise<void> {
    await this.gpu.k3.resizeExpertCache(slots);
    this.cache.resizeVram((this.vramCacheSlots = slots));
  }
}
