// Grows the RAM cache into the memory that paged sequences are not using, and gives that back when they come.
import type { ExpertSupply } from '../../drive-workers/expert-supply.js';
import { allEnded } from '../../gpu-worker/weights/loader.js';
import type { ExpertCache } from '../experts/cache.js';
import type { Gpu } from '../gpu.js';
import type { MemoryPlan } from './plan.js';

/** The pass waits while slabs are pinned, and a cache takes several passes to fill. */
const MOST_NEW_SLABS = 8;

export class ElasticCache {
  private slabsInUse = 0;

  constructor(
    private readonly plan: MemoryPlan,
    private readonly gpus: readonly Gpu[],
    private readonly cache: ExpertCache,
    private readonly supply: ExpertSupply,
  ) {}

  async shrinkTo(slots: number): Promise<void> {
    if (this.slabsFor(slots) < this.slabsInUse) await this.shrink(this.slabsFor(slots));
  }

  async growTowards(slots: number): Promise<void> {
    const before = this.slabsInUse;
    const count = Math.min(this.slabsFor(slots), before + MOST_NEW_SLABS);
    if (count <= before) return;
    try {
      await this.use(count);
      await this.pinOnly(this.supply.slabs);
    } catch (error) {
      // No read may land in a slab that some device cannot reach.
      await this.shrink(before).catch(() => undefined);
      throw error;
    }
  }

  private slabsFor(slots: number): number {
    return (slots - this.plan.ramCacheSlots) / this.plan.elasticSlabs.slotsEach;
  }

  /** Pages can go back to the system only once no device has them pinned. */
  private async shrink(count: number): Promise<void> {
    await this.pinOnly(this.supply.slabs.slice(0, count - this.slabsInUse)).finally(() => this.use(count));
  }

  private async use(count: number): Promise<void> {
    const { plan, cache, supply } = this;
    await supply.useElasticSlabs((this.slabsInUse = count));
    cache.resizeRam(plan.ramCacheSlots + count * plan.elasticSlabs.slotsEach, supply.slabs.length);
  }

  private async pinOnly(slabs: readonly Uint8Array[]): Promise<void> {
    await allEnded(this.gpus.map(({ k3 }) => k3.useSlabs(slabs)));
  }
}
