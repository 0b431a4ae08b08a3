// DSpark: a small model that reads K3's hidden states and drafts a block of seven tokens in one pass.
import { Arena } from '../../backend/arena.js';
import type { Tensor } from '../../backend/backend.js';
import type { HiddenStateDrafter } from '../k3/hidden-state-drafter.js';
import type { K3Model } from '../k3/model.js';
import type { SequenceState } from '../k3/sequence-state.js';
import { tensorNamed } from '../k3/spine-layout.js';
import { loadKeyFold } from '../k3/core-weights.js';
import { Operations } from '../../backend/operations.js';
import { perHeadWeights, sliceCols, sliceRows, splitHeads } from '../../backend/tensor.js';
import { readFloats, readRows } from '../../weights/host-tensors.js';
import type { Matrix, WeightLoader } from '../../weights/loader.js';
import type { DSparkCheckpoint } from '../drafters/checkpoint.js';
import { DenseWeights } from '../drafters/dense-weights.js';
import { attentionShape, BLOCK_ROWS, dsparkCacheWidths, MARKOV_TABLE, type DSparkConfig } from './config.js';
import { dsparkWorkspaceBytes } from '../drafters/footprint.js';
import type { Proposal, ProposalLimits } from '../drafters/proposal.js';
import { uploadTurns, yarnGain, yarnRotary, type Rotary } from '../drafters/rotary.js';
import { DSparkTaps } from './taps.js';

interface Layer {
  readonly weights: DenseWeights;
  readonly keyFold: Matrix;
}

export interface DSparkProposal extends Proposal {
  /** The logit of each draft. */
  readonly logits: readonly number[];
}

function dot(a: Float32Array, b: Float32Array): number {
  let total = 0;
  for (let i = 0; i < a.length; i++) total += a[i] * b[i];
  return total;
}

export class DSpark implements HiddenStateDrafter {
  readonly cacheWidths: readonly number[];
  readonly taps: DSparkTaps;
  private readonly config: DSparkConfig;
  private readonly rotary: Rotary;
  private readonly ops: Operations;
  private readonly confidenceWeights: Float32Array;
  private readonly confidenceBias: number;

  private constructor(
    private readonly k3: Pick<K3Model, 'backend' | 'weights'>,
    private readonly checkpoint: DSparkCheckpoint,
    private readonly weights: DenseWeights,
    private readonly layers: readonly Layer[],
  ) {
    const { config, tensors } = checkpoint;
    this.config = config;
    this.cacheWidths = dsparkCacheWidths(config);
    this.taps = new DSparkTaps(config, weights);
    this.rotary = yarnRotary(config.qk_rope_head_dim, config.rope_parameters);
    this.confidenceWeights = readFloats(tensorNamed(tensors, 'confidence_head.proj.weight'));
    this.confidenceBias = readFloats(tensorNamed(tensors, 'confidence_head.proj.bias'))[0];
    this.ops = new Operations(k3.backend, new Arena(k3.backend, dsparkWorkspaceBytes(config)));
  }

  static async load(k3: K3Model, loader: WeightLoader, checkpoint: DSparkCheckpoint): Promise<DSpark> {
    const { config, tensors } = checkpoint;
    const onDevice = [...tensors].filter(([name]) => name !== MARKOV_TABLE && !name.startsWith('confidence_head'));
    const weights = await DenseWeights.load(k3.backend, loader, new Map(onDevice), config.rms_norm_eps);
    const shape = attentionShape(config);
    const layers = Array.from({ length: config.num_hidden_layers }, (_, index) => ({
      weights: weights.under(`layers.${index}`),
      keyFold: loadKeyFold(
        k3.backend,
        loader,
        shape,
        tensorNamed(tensors, `layers.${index}.self_attn.kv_b_proj.weight`),
      ),
    }));
    return new DSpark(k3, checkpoint, weights, layers);
  }

  append(ops: Operations, features: Tensor, position: number, entries: readonly Tensor[]): void {
    const context = this.weights.normalize(ops, features, 'context_norm');
    const turns = uploadTurns(ops, this.rotary, position, features.rows);
    for (const [index, layer] of this.layers.entries()) this.writeEntries(ops, layer, context, turns, entries[index]);
  }

  /** The block's own entries go past the sequence's length, where they mean nothing afterwards. */
  propose(state: SequenceState, anchor: number, limits: ProposalLimits): DSparkProposal {
    const { ops, config } = this;
    state.reserve(state.length + BLOCK_ROWS);
    const caches = state.lastCaches(this.layers.length, state.length + BLOCK_ROWS);
    return ops.arena.scoped(() => {
      const [first, mask] = [anchor, config.mask_token_id].map((id) => this.k3.weights.embed([id]));
      const block = new Float32Array(BLOCK_ROWS * config.hidden_size);
      for (let row = 0; row < BLOCK_ROWS; row++) block.set(row === 0 ? first : mask, row * config.hidden_size);
      const x = ops.upload(block, BLOCK_ROWS);
      const turns = uploadTurns(ops, this.rotary, state.length, BLOCK_ROWS);
      for (const [index, layer] of this.layers.entries()) {
        ops.arena.scoped(() => {
          this.addAttention(layer, x, turns, caches[index]);
          layer.weights.addMlp(ops, x);
        });
      }
      const rows = sliceRows(x, 0, Math.min(limits.drafts, BLOCK_ROWS));
      return this.chooseDrafts(this.weights.normalize(ops, rows, 'final_norm'), anchor, limits.leastChance);
    });
  }

  private writeEntries(ops: Operations, { weights }: Layer, x: Tensor, turns: Tensor, entries: Tensor): void {
    const { kv_lora_rank: latentRank, qk_rope_head_dim: rotary } = this.config;
    ops.projectInto(entries, x, weights.matrix('self_attn.kv_a_proj_with_mqa'));
    weights.normalize(ops, sliceCols(entries, 0, latentRank), 'self_attn.kv_a_layernorm');
    ops.backend.rotate(sliceCols(entries, latentRank, rotary), turns, true);
  }

  /** Latent attention with no mask: every row sees the context and the whole block. */
  private addAttention(layer: Layer, x: Tensor, turns: Tensor, cache: Tensor): void {
    const { ops, config } = this;
    const { weights, keyFold } = layer;
    const { num_attention_heads: heads, qk_nope_head_dim: plain, qk_rope_head_dim: rotary } = config;
    const { kv_lora_rank: latentRank, v_head_dim: valueSize, rope_parameters: yarn } = config;
    const perHead = (size: number): Tensor => splitHeads(ops.arena.take(BLOCK_ROWS, heads * size), heads);
    const input = weights.normalized(ops, x, 'input_layernorm');
    this.writeEntries(ops, layer, input, turns, sliceRows(cache, cache.rows - BLOCK_ROWS, BLOCK_ROWS));

    const code = weights.normalize(
      ops,
      ops.project(input, weights.matrix('self_attn.q_a_proj')),
      'self_attn.q_a_layernorm',
    );
    const q = splitHeads(ops.project(code, weights.matrix('self_attn.q_b_proj')), heads);
    const queries = perHead(latentRank + rotary);
    ops.projectInto(sliceCols(queries, 0, latentRank), sliceCols(q, 0, plain), keyFold);
    ops.backend.copy(sliceCols(queries, latentRank, rotary), sliceCols(q, plain, rotary));
    ops.backend.rotate(sliceCols(queries, latentRank, rotary), turns, true);

    const mixed = perHead(latentRank);
    const scale = yarnGain(yarn, yarn.mscale_all_dim) ** 2 / Math.sqrt(plain + rotary);
    ops.backend.attend(mixed, queries, cache, sliceCols(cache, 0, latentRank), scale, false);
    const valueHalf = sliceRows(perHeadWeights(weights.matrix('self_attn.kv_b_proj').weights, heads), plain, valueSize);
    const out = ops.arena.take(BLOCK_ROWS, heads * valueSize);
    ops.projectInto(splitHeads(out, heads), mixed, { weights: valueHalf, scales: null });
    ops.addProjection(x, out, weights.matrix('self_attn.o_proj'));
  }

  /** Each row's logits get a bias from the draft before it, so the choices are made in turn. */
  private chooseDrafts(states: Tensor, anchor: number, leastChance: number): DSparkProposal {
    const { ops, confidenceWeights } = this;
    const hidden = states.cols;
    const allLogits = ops.project(states, this.k3.weights.output.head);
    const peak = ops.arena.take(1, 2);
    const features = ops.download(states);
    const [ids, logits, confidences]: number[][] = [[], [], []];
    for (let row = 0, chance = 1; row < states.rows && chance >= leastChance; row++) {
      const previous = readRows(tensorNamed(this.checkpoint.tensors, MARKOV_TABLE), [ids.at(-1) ?? anchor]);
      const biased = sliceRows(allLogits, row, 1);
      ops.addProjection(biased, ops.upload(previous, 1), this.weights.matrix('markov_head.markov_w2'));
      ops.backend.argmax(peak, biased);
      const [id, logit] = ops.download(peak);
      const score =
        dot(features.subarray(row * hidden, (row + 1) * hidden), confidenceWeights) +
        dot(previous, confidenceWeights.subarray(hidden)) +
        this.confidenceBias;
      if (!Number.isFinite(logit) || Number.isNaN(score)) throw new Error('its output is not finite');
      ids.push(id);
      logits.push(logit);
      confidences.push(1 / (1 + Math.exp(-score)));
      chance *= confidences[row];
    }
    return { ids, logits, confidences };
  }
}
