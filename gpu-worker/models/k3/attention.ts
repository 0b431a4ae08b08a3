// Chooses the function that computes a layer's attention. attention-sizes.ts says what memory each kind needs.
import type { K3Config } from '../../../model/types.js';
import type { Tensor } from '../../backend/backend.js';
import { attentionKindOf, type AttentionKind } from './attention-sizes.js';
import { deltaAttention } from './kda.js';
import type { Layer } from './layer.js';
import { latentAttention } from './mla.js';
import type { Run } from './rows.js';
import { sparseAttention } from './sparse-mla.js';
import type { StageMatrices } from './weights.js';

/** Advances each run's sequence over its rows of `x`, and returns the heads' outputs, before their gate. */
type Attention = (layer: Layer, weight: StageMatrices, x: Tensor, runs: readonly Run[]) => Tensor;

const KINDS: Record<AttentionKind, Attention> = {
  kda: deltaAttention,
  mla: latentAttention,
  sparseMla: sparseAttention,
};

export const attentionOf = (config: K3Config, layer: number): Attention => KINDS[attentionKindOf(config, layer)];
