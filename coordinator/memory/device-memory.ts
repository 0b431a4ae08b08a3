// Carries out the memory plan between passes: it resizes the expert caches, and evicts layers or brings them back.
import type { ExpertSupply } from '../../drive-workers/expert-supply.js';
import { MAX_SPECULATIVE_ROWS } from '../../gpu-worker/models/k3/footprint.js';
import { allEnded } from '../../gpu-worker/weights/loader.js';
import type { Tier } from '../../gpu-worker/weights/stage-stream.js';
import type { ExpertCache } from '../experts/cache.js';
import type { Gpu } from '../gpu.js';
import { ElasticCache } from './elastic-cache.js';
import type { MemoryPlan } from './plan.js';
import { totalTraffic, type Residency, type SpineTraffic } from './residency.js';

/** What lies on one device now. */
interface Placed {
  /** Only those of its own layers count. Undefined while they are being moved, and after that has failed. */
  tiers: readonly Tier[] | undefined;
  spine: SpineTraffic;
  vramCacheSlots: number;
}

export class DeviceMemory {
  private readonly ramCache: ElasticCache;
  private placed: readonly Placed[];

  /** The devices have just been loaded with `plan.tiers`. */
  constructor(
    private readonly plan: MemoryPlan,
    private readonly gpus: readonly Gpu[],
    private readonly cache: ExpertCache,
    supply: ExpertSupply,
  ) {
    this.ramCache = new ElasticCache(plan, gpus, cache, supply);
    this.placed = this.asLoaded();
  }

  /** The spine's bytes in each pass, as its layers lie now. */
  get spine(): SpineTraffic {
    return totalTraffic(this.spineByDevice);
  }

  get spineByDevice(): SpineTraffic[] {
    return this.placed.map(({ spine }) => spine);
  }

  /** Makes room for a pass of `passRows` rows and for open sequences of these lengths, and uses all that they leave. */
  async fit(passRows: number, lengths: readonly number[]): Promise<void> {
    const wanted = this.plan.residency(passRows, lengths);
    const { tiers } = wanted;
    // Lengths go up and down with speculative rows, so a layer returns only if the next of those would leave it there.
    const nextTiers = (): readonly Tier[] =>
      this.plan.residency(
        passRows,
        lengths.map((length) => length + MAX_SPECULATIVE_ROWS),
      ).tiers;
    // This frees the RAM of paged states, which the plan may be about to give to layers or to the cache.
    if (this.plan.pagesState) await allEnded(this.gpus.map(({ k3 }) => k3.fillResidentPlaces()));
    await this.ramCache.shrinkTo(wanted.ramCacheSlots);
    await this.onEach(async (placed, device) => {
      const { vramCacheSlots, spine } = wanted.devices[device];
      await this.shrinkCache(device, wanted);
      if (this.evicts(device, tiers) || (this.bringsBack(device, tiers) && this.bringsBack(device, nextTiers())))
        await this.placeLayers(device, tiers);
      if (!this.bringsBack(device, tiers)) placed.spine = spine;
      if (vramCacheSlots > placed.vramCacheSlots) await this.resizeCache(device, vramCacheSlots);
    });
    // A new engine waits for its first pass, since a batch would take all the room back at once.
    if (lengths.length > 0) await this.ramCache.growTowards(wanted.ramCacheSlots);
  }

  /** Makes room for open sequences of these lengths, but brings nothing back, since more may be about to open. */
  async makeRoom(lengths: readonly number[]): Promise<void> {
    const wanted = this.plan.residency(1, lengths);
    await this.ramCache.shrinkTo(wanted.ramCacheSlots);
    await this.onEach(async ({ tiers: now }, device) => {
      await this.shrinkCache(device, wanted);
      if (!this.evicts(device, wanted.tiers)) return;
      await this.placeLayers(
        device,
        wanted.tiers.map((tier, layer) => (now?.[layer] === 'disk' ? 'disk' : tier)),
      );
    });
  }

  /** The devices are being opened and loaded again, with empty caches. */
  forget(): void {
    for (const device of this.gpus.keys()) this.cache.resizeVram(0, device);
    this.placed = this.asLoaded();
  }

  private asLoaded(): Placed[] {
    const { tiers, devices } = this.plan.residency(1, []);
    return devices.map(({ spine }) => ({ tiers, spine, vramCacheSlots: 0 }));
  }

  /** The devices work at once. A failure is thrown only when all have ended, so that `placed` no longer changes. */
  private async onEach(work: (placed: Placed, device: number) => Promise<void>): Promise<void> {
    await allEnded(this.placed.map(work));
  }

  /** Also true when the layers' places are not known. */
  private evicts(device: number, tiers: readonly Tier[]): boolean {
    const now = this.placed[device].tiers;
    return !now || this.plan.devices[device].layers.some((layer) => now[layer] !== 'disk' && tiers[layer] === 'disk');
  }

  private bringsBack(device: number, tiers: readonly Tier[]): boolean {
    const now = this.placed[device].tiers;
    return this.plan.devices[device].layers.some((layer) => now?.[layer] === 'disk' && tiers[layer] !== 'disk');
  }

  private async placeLayers(device: number, tiers: readonly Tier[]): Promise<void> {
    this.placed[device].tiers = undefined;
    await this.gpus[device].device.placeLayers(tiers);
    this.placed[device].tiers = tiers;
  }

  private async shrinkCache(device: number, wanted: Residency): Promise<void> {
    const { vramCacheSlots } = wanted.devices[device];
    if (vramCacheSlots < this.placed[device].vramCacheSlots) await this.resizeCache(device, vramCacheSlots);
  }

  private async resizeCache(device: number, slots: number): Promise<void> {
    await this.gpus[device].k3.resizeExpertCache(slots);
    this.cache.resizeVram((this.placed[device].vramCacheSlots = slots), device);
  }
}
