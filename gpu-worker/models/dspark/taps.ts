// DSpark's reading of K3's hidden states. It runs on whichever device has a tapped layer.
import type { Backend, Tensor } from '../../backend/backend.js';
import type { Operations } from '../../backend/operations.js';
import { sliceCols } from '../../backend/tensor.js';
import type { WeightLoader } from '../../weights/loader.js';
import type { DSparkCheckpoint } from '../drafters/checkpoint.js';
import { DenseWeights } from '../drafters/dense-weights.js';
import type { HiddenStateObserver } from '../k3/hidden-state-drafter.js';
import { CONTEXT_PROJECTION, type DSparkConfig } from './config.js';

export class DSparkTaps implements HiddenStateObserver {
  constructor(
    private readonly config: DSparkConfig,
    private readonly weights: DenseWeights,
  ) {}

  /** For a device that has no more of DSpark than this. */
  static async load(
    backend: Backend,
    loader: WeightLoader,
    { config, tensors }: DSparkCheckpoint,
  ): Promise<DSparkTaps> {
    const projection = new Map([...tensors].filter(([name]) => name === CONTEXT_PROJECTION));
    return new DSparkTaps(config, await DenseWeights.load(backend, loader, projection, config.rms_norm_eps));
  }

  /** Projects each tapped layer's sum as it appears, so that a pass keeps one vector a row and not five. */
  observe(ops: Operations, layer: number, running: Tensor, features: Tensor): void {
    const { target_layer_ids: taps, hidden_size: hidden } = this.config;
    for (const [tap, tapped] of taps.entries()) {
      if (tapped !== layer) continue;
      const weights = sliceCols(this.weights.matrix('context_proj').weights, tap * hidden, hidden);
      ops.addProjection(features, running, { weights, scales: null });
    }
  }
}
