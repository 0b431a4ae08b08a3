// Qwen3's forward pass and greedy continuation, over caches that outlive a round.
import { Arena } from '../../backend/arena.js';
import type { Backend, Tensor } from '../../backend/backend.js';
import { tensorNamed } from '../k3/spine-layout.js';
import { Operations } from '../../backend/operations.js';
import { choose, GREEDY } from '../../sampling/sample.js';
import { matrix, sliceRows, splitHeads } from '../../backend/tensor.js';
import { readRows } from '../../weights/host-tensors.js';
import type { WeightLoader } from '../../weights/loader.js';
import type { QwenCheckpoint } from '../drafters/checkpoint.js';
import { DenseWeights } from '../drafters/dense-weights.js';
import { qwenWorkspaceBytes } from '../drafters/footprint.js';
import { QWEN_CHUNK_ROWS, QWEN_EMBEDDING, QWEN_WINDOW, qwenCacheBytes, type QwenConfig } from './config.js';
import { plainRotary, uploadTurns, type Rotary } from '../drafters/rotary.js';

export interface QwenCache {
  /** Each layer's keys, then its values, as `QWEN_WINDOW` rows each. */
  readonly entries: Tensor;
  /** The tokens that the entries stand for. */
  readonly ids: number[];
}

export interface QwenToken {
  readonly id: number;
  readonly logprob: number;
}

function commonPrefix(a: readonly number[], b: readonly number[]): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

export class Qwen {
  private readonly config: QwenConfig;
  private readonly rotary: Rotary;
  private readonly ops: Operations;

  private constructor(
    backend: Backend,
    private readonly checkpoint: QwenCheckpoint,
    private readonly weights: DenseWeights,
  ) {
    this.config = checkpoint.config;
    this.rotary = plainRotary(this.config.head_dim, this.config.rope_theta);
    this.ops = new Operations(backend, new Arena(backend, qwenWorkspaceBytes(this.config)));
  }

  static async load(backend: Backend, loader: WeightLoader, checkpoint: QwenCheckpoint): Promise<Qwen> {
    const weights = await DenseWeights.load(backend, loader, checkpoint.tensors, checkpoint.config.rms_norm_eps);
    return new Qwen(backend, checkpoint, weights.under('model'));
  }

  newCache(): QwenCache {
    const { num_hidden_layers: layers, num_key_value_heads: groups, head_dim: headSize } = this.config;
    const buffer = this.ops.backend.allocate(qwenCacheBytes(this.config));
    return { entries: matrix(buffer, 0, 2 * layers * QWEN_WINDOW, groups * headSize), ids: [] };
  }

  /** Runs only the part of `prompt` that the cache lacks. Ends when the window is full. */
  *continuation(cache: QwenCache, prompt: readonly number[]): Generator<QwenToken> {
    cache.ids.length = Math.min(commonPrefix(cache.ids, prompt), prompt.length - 1);
    for (let pending = prompt.slice(cache.ids.length); cache.ids.length + pending.length <= QWEN_WINDOW;) {
      while (pending.length > QWEN_CHUNK_ROWS)
        this.ops.arena.scoped(() => this.consume(cache, pending.splice(0, QWEN_CHUNK_ROWS)));
      const token = this.ops.arena.scoped(() => this.likeliestAfter(this.consume(cache, pending)));
      yield token;
      pending = [token.id];
    }
  }

  /** Returns the last row's state. */
  private consume(cache: QwenCache, ids: readonly number[]): Tensor {
    const { ops } = this;
    const position = cache.ids.length;
    const x = ops.upload(readRows(tensorNamed(this.checkpoint.tensors, QWEN_EMBEDDING), ids), ids.length);
    const turns = uploadTurns(ops, this.rotary, position, ids.length);
    for (let layer = 0; layer < this.config.num_hidden_layers; layer++) {
      const weights = this.weights.under(`layers.${layer}`);
      const [keys, values] = [0, 1].map((half) =>
        sliceRows(cache.entries, (2 * layer + half) * QWEN_WINDOW, position + ids.length),
      );
      ops.arena.scoped(() => {
        this.addAttention(weights, x, turns, keys, values);
        weights.addMlp(ops, x);
      });
    }
    cache.ids.push(...ids);
    return sliceRows(x, ids.length - 1, 1);
  }

  /** The last rows of `keys` and `values` are those of `x`, and are written here. */
  private addAttention(weights: DenseWeights, x: Tensor, turns: Tensor, keys: Tensor, values: Tensor): void {
    const { ops } = this;
    const { num_attention_heads: heads, num_key_value_heads: groups, head_dim: headSize } = this.config;
    const newest = (cache: Tensor): Tensor => sliceRows(cache, cache.rows - x.rows, x.rows);
    const input = weights.normalized(ops, x, 'input_layernorm');
    const q = splitHeads(ops.project(input, weights.matrix('self_attn.q_proj')), heads);
    const k = splitHeads(ops.projectInto(newest(keys), input, weights.matrix('self_attn.k_proj')), groups);
    ops.projectInto(newest(values), input, weights.matrix('self_attn.v_proj'));
    ops.backend.rotate(weights.normalize(ops, q, 'self_attn.q_norm'), turns, false);
    ops.backend.rotate(weights.normalize(ops, k, 'self_attn.k_norm'), turns, false);
    const out = ops.arena.take(x.rows, heads * headSize);
    ops.backend.attend(
      splitHeads(out, heads),
      q,
      splitHeads(keys, groups),
      splitHeads(values, groups),
      headSize ** -0.5,
      true,
    );
    ops.addProjection(x, out, weights.matrix('self_attn.o_proj'));
  }

  private likeliestAfter(state: Tensor): QwenToken {
    const { ops, weights } = this;
    const logits = ops.project(weights.normalize(ops, state, 'norm'), weights.matrix('embed_tokens'));
    const choice = choose(ops.download(logits), { ...GREEDY, logprobs: 0 }, 0);
    if (!choice?.logprobs) throw new Error('its output is not finite');
    return { id: choice.id, logprob: choice.logprobs.logprob };
  }
}
