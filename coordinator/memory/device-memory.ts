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
    if (this.evicts(tiers) || this.bringsBack(tiers, passRows, lengths)) await this.placeLayers(tiers);
    if (this.tiers?.every((tier, layer) => tier === tiers[layer])) this.spine = spine;
    if (vramCacheSlots > this.vramCacheSlots) await this.resizeCache(vramCacheSlots);
  }

  /** Makes room for open sequences of these lengths, but brings nothing back, since more may be about to open. */
  async makeRoom(lengths: readonly number[]): Promise<void> {
    const { tiers, vramCacheSlots } = this.plan.residency(1, lengths);
    if (vramCacheSlots < this.vramCacheSlots) await this.resizeCache(vramCacheSlots);
    const now = this.tiers;
    if (this.evicts(tiers))
      await this.placeLayers(tiers.map((tier, layer) => (now?.[layer] === 'disk' ? 'disk' : tier)));
  }

  /** The device is being opened and loaded again, with an empty cache. */
  forget(): void {
    this.cache.resizeVram((this.vramCacheSlots = 0));
    ({ tiers: this.tiers, spine: this.spine } = this.plan.residency(1, []));
  }

  /** Also true when the layers' places are not known. */
  private evicts(tiers: readonly Tier[]): boolean {
    return this.tiers?.some((now, layer) => now !== 'disk' && tiers[layer] === 'disk') ?? true;
  }

  /** Lengths go up and down with speculative rows, so a layer returns only if the next of those would leave it there. */
  private bringsBack(tiers: readonly Tier[], passRows: number, lengths: readonly number[]): boolean {
    const returns = (wanted: readonly Tier[]): boolean =>
      wanted.some((tier, layer) => tier !== 'disk' && this.tiers?.[layer] === 'disk');
    if (!returns(tiers)) return false;
    const longer = lengths.map((length) => length + MAX_SPECULATIVE_ROWS);
    return returns(this.plan.residency(passRows, longer).tiers);
  }

  private async placeLayers(tiers: readonly Tier[]): Promise<void> {
    this.tiers = undefined;
    await this.gpu.device.placeLayers(tiers);
    this.tiers = tiers;
  }

  private async resizeCache(slots: number): Promise<void> {
    await this.gpu.k3.resizeExpertCache(slots);
    this.cache.resizeVram((this.vramCacheSlots = slots));
  }
}
