// The GPU workers of one engine, and the calls that concern them all. Each device has some layers, with their part of
// every sequence's state. The first also has the embedding, the head, the samplers, the drafters and the vision tower.
import type { Remote } from '../../gpu-worker/channel.js';
import type { DrafterService } from '../../gpu-worker/models/drafters/service.js';
import type { Snapshot } from '../../gpu-worker/models/k3/sequence-state.js';
import type { SamplerOrder } from '../../gpu-worker/sampling/samplers.js';
import { allEnded } from '../../gpu-worker/weights/loader.js';
import type { K3Config, Spine } from '../../model/types.js';
import type { Gpu } from '../gpu.js';
import type { MemoryPlan } from '../memory/plan.js';
import type { DeviceUsage } from '../status.js';
import type { EngineOptions } from '../types.js';
import { HandOvers } from './hand-overs.js';

export class Devices {
  readonly first: Gpu;
  /** By layer. */
  readonly deviceOf: readonly number[];
  readonly handOvers: HandOvers;
  readonly usage: readonly DeviceUsage[];
  /** Whether a drafter reads the layers' hidden states, so that its features go along with the rows. */
  carriesFeatures = false;
  /** Set when a device reports a damaged expert. It outlasts an abandoned pass, since the expert may still be cached. */
  hasMetDamage = false;

  constructor(
    readonly gpus: readonly Gpu[],
    readonly config: K3Config,
    private readonly plan: MemoryPlan,
  ) {
    [this.first] = gpus;
    this.deviceOf = plan.deviceOf;
    this.handOvers = new HandOvers(config, plan.chunkRows);
    this.usage = gpus.map(() => ({ passSeconds: 0, handOvers: 0, handOverBytes: 0 }));
  }

  /** Calls every device at once. A failure is thrown only when all have answered. */
  onEach<Result>(call: (gpu: Gpu, device: number) => Promise<Result>): Promise<Result[]> {
    return allEnded(this.gpus.map(call));
  }

  /** Loads each device's share of the spine, all at once. */
  async load(spine: Spine, onProgress: EngineOptions['onLoadProgress']): Promise<void> {
    const { gpus, config, plan } = this;
    const { bytes, readBytes } = plan.residency(1, []).spine;
    const total = bytes - readBytes;
    let loaded = 0;
    const report = (more: number): void => onProgress?.(Math.min(total, (loaded += more)), total);
    const { context, chunkRows, residentSequences, journalRows } = plan;
    this.carriesFeatures = false;
    await this.onEach(async (gpu, device) => {
      const { layers, standingWorkspaceBytes: workspaceBytes } = plan.devices[device];
      const limits = { context, chunkRows, residentSequences, journalRows, workspaceBytes };
      gpu.on('loaded', report);
      await gpu.device
        .load(config, spine, { layers, isFirst: device === 0 }, plan.tiers, limits)
        .finally(() => gpu.off('loaded', report));
      if (gpus.length > 1) await gpu.k3.shareHandOverBuffer(this.handOvers.memory);
    });
    onProgress?.(total, total);
  }

  /** Call between passes. */
  areWorking(): Promise<boolean> {
    return this.onEach(({ k3 }) => k3.abandonPass()).then(
      () => true,
      () => false,
    );
  }

  /** That of the slowest link. The devices are timed in turn, since only one uploads experts at a time. */
  async measureStagingRoom(): Promise<number> {
    const rooms: number[] = [];
    for (const { k3 } of this.gpus) rooms.push(await k3.measureStagingRoom());
    return Math.min(...rooms);
  }

  /** The first device's drafters. Loading DSpark also lets it read the layers of the others. */
  drafters(): Remote<DrafterService> {
    const [first, ...others] = this.gpus;
    return {
      propose: (...order) => first.drafters.propose(...order),
      load: async (checkpoint, host) => {
        if (checkpoint.kind !== 'dspark') return first.drafters.load(checkpoint, host);
        await allEnded(others.map(({ taps }) => taps.load(checkpoint)));
        const handle = await first.drafters.load(checkpoint, host);
        this.carriesFeatures = true;
        return handle;
      },
    };
  }

  /** Each device takes its own layers' part of a saved state. */
  async openSequence(id: number, sampler: SamplerOrder, from: Snapshot | undefined): Promise<void> {
    await this.onEach(({ k3 }, device) => k3.openSequence(id, device === 0 ? sampler : undefined, from));
  }
}
