// Owns a device's share of K3's spine (all weights but the routed experts), resident or streamed as the memory plan says.
import { EMBEDDING } from '../../../model/spine-tensors.js';
import type { Spine, TensorLocation } from '../../../model/types.js';
import type { Tensor } from '../../backend/backend.js';
import { readRows } from '../../weights/host-tensors.js';
import type { Matrix, WeightLoader } from '../../weights/loader.js';
import type { SpineLink } from '../../weights/spine-link.js';
import { StageStream, type Tier } from '../../weights/stage-stream.js';
import { loadCore, loadOutput, type CoreSources, type LayerCore, type OutputWeights } from './core-weights.js';
import { handsOverAfter, type Share } from './share.js';
import { layerLayouts, stageGroups, tensorNamed, type LayerLayout, type Stage } from './spine-layout.js';

/** A stage's matrices, by name within the layer less `.weight`. */
export type StageMatrices = (name: string) => Matrix;

interface Sources extends CoreSources {
  readonly link: SpineLink;
  readonly share: Share;
}

/** For each matrix of a stage: its place among the stream's tensors, and its scales, which are always on the device. */
type Directory = ReadonlyMap<string, { readonly index: number; readonly scales: Tensor | null }>;

function directoryOf(loader: WeightLoader, tensors: Spine): Directory {
  return new Map(
    [...tensors].map(([name, location], index) => [
      name.replace(/\.weight$/, ''),
      { index, scales: loader.scales(location) },
    ]),
  );
}

export class K3Weights {
  readonly share: Share;
  private readonly embedding: TensorLocation;
  private readonly streams: Readonly<Record<Stage, StageStream>>;
  /** These two are by layer, with gaps for other devices' layers. */
  private readonly cores: (LayerCore | undefined)[] = [];
  private readonly directories: Record<Stage, Directory>[] = [];
  private outputWeights: OutputWeights | undefined;

  private constructor(
    private readonly sources: Sources,
    layouts: readonly LayerLayout[],
  ) {
    const { backend, link, loader, spine, share } = sources;
    const streamOf = (stage: Stage): StageStream => new StageStream(backend, loader, link, stageGroups(layouts, stage));
    this.share = share;
    this.embedding = tensorNamed(spine, EMBEDDING);
    this.streams = { attention: streamOf('attention'), mlp: streamOf('mlp') };
  }

  static async load(sources: Sources, tiers: readonly Tier[]): Promise<K3Weights> {
    const { loader, config, spine, share } = sources;
    const layouts = layerLayouts(config, spine);
    const weights = new K3Weights(sources, layouts);
    if (share.isFirst) weights.outputWeights = await loadOutput(sources);
    for (const layer of share.layers) {
      const [layout, next] = [layouts[layer], layouts.at(layer + 1)];
      weights.cores[layer] = await loadCore(sources, layout);
      weights.directories[layer] = {
        attention: directoryOf(loader, layout.attention),
        mlp: directoryOf(loader, layout.mlp),
      };
      // The look-ahead runs the next layer's router here, even if that layer is another device's.
      if (next?.router && handsOverAfter(config, share, layer))
        weights.cores[layer + 1] = await loadCore(sources, { ...next, attention: new Map() });
    }
    await weights.placeLayers(tiers);
    return weights;
  }

  get output(): OutputWeights {
    if (!this.outputWeights) throw new Error('the head is on another device');
    return this.outputWeights;
  }

  core(layer: number): LayerCore {
    const core = this.cores[layer];
    if (!core) throw new Error(`layer ${layer} is on another device`);
    return core;
  }

  /** Moves this device's layers between tiers, between two passes. All that leave are freed before any is loaded. */
  async placeLayers(tiers: readonly Tier[]): Promise<void> {
    const streams = Object.values(this.streams);
    const own = tiers.map((tier, layer) => (this.share.layers.includes(layer) ? tier : undefined));
    await this.settle();
    for (const stream of streams) stream.evict(own);
    for (const stream of streams) await stream.load();
  }

  /** Embedding rows are read on demand: the table is as large as the head, and a pass needs one row per token. */
  embed(ids: readonly number[]): Float32Array {
    return readRows(this.embedding, ids);
  }

  /** Call this only when all work of the previous stage is queued, since its streaming buffer is then refilled. */
  async acquire(layer: number, stage: Stage): Promise<StageMatrices> {
    const acquiring = this.streams[stage].acquire(layer);
    if (stage === 'attention') this.streams.mlp.prefetchFrom(layer, true);
    else if (!this.uploadsLater(layer)) this.streams.attention.prefetchFrom(layer + 1);
    return this.matrices(layer, stage, await acquiring);
  }

  /** Refills both streaming buffers, with the next stages from `layer` on. Call it while the pass is on another device. */
  prefetchFrom(layer: number): void {
    this.streams.attention.prefetchFrom(layer);
    this.streams.mlp.prefetchFrom(layer);
  }

  get isResident(): boolean {
    return this.streams.attention.isResident;
  }

  /** A stage's matrices with no wait and in any order, or undefined if they are elsewhere or any layer is streamed. */
  resident(layer: number, stage: Stage): StageMatrices | undefined {
    const tensors = this.streams[stage].resident(layer);
    return tensors && this.matrices(layer, stage, tensors);
  }

  async settle(): Promise<void> {
    await Promise.all([this.streams.attention.settle(), this.streams.mlp.settle()]);
  }

  /** Lets go of what the drives share with this thread. Closing the backend frees the rest. */
  async close(): Promise<void> {
    await this.settle();
    for (const stream of Object.values(this.streams)) stream.close();
  }

  /**
   * An upload that began now would hold up this layer's experts, which share its link. Where the pass leaves the device
   * after this layer, the upload can run under the next device's work instead.
   */
  private uploadsLater(layer: number): boolean {
    return this.streams.attention.isNextInRam(layer + 1) && handsOverAfter(this.sources.config, this.share, layer);
  }

  private matrices(layer: number, stage: Stage, tensors: readonly Tensor[]): StageMatrices {
    return (name) => {
      const { index, scales } = tensorNamed(this.directories[layer][stage], name);
      return { weights: tensors[index], scales };
    };
  }
}
