// DSpark's config.json, and the tensors that it calls for.
import { z } from 'zod';
import { count, only, width } from '../../../model/config.js';
import { bf16, mla, mlp, under, type Tensors } from '../../../model/spine-tensors.js';
import type { K3Config } from '../../../model/types.js';

/** Rows in a block, and so the most drafts in a round. The config does not say. */
export const BLOCK_ROWS = 7;
/** A table that is looked up and never multiplied, so it stays on disk. */
export const MARKOV_TABLE = 'markov_head.markov_w1.weight';
/** Projects the tapped hidden states of K3. */
export const CONTEXT_PROJECTION = 'context_proj.weight';

const yarn = z.object({
  rope_type: only('yarn'),
  rope_theta: z.number().gt(1),
  factor: z.number().min(1),
  original_max_position_embeddings: z.int().positive(),
  beta_fast: z.number().positive(),
  beta_slow: z.number().positive(),
  mscale: z.number(),
  mscale_all_dim: z.number(),
});
export type Yarn = z.infer<typeof yarn>;

const dspark = z.object({
  hidden_size: width(16),
  vocab_size: z.int(),
  target_num_hidden_layers: z.int(),
  target_layer_ids: z.array(z.int().min(0)).min(1).max(128),
  mask_token_id: z.int().min(0),
  num_hidden_layers: count(128),
  intermediate_size: width(16),
  num_attention_heads: count(1024),
  q_lora_rank: width(16),
  kv_lora_rank: width(16, 512),
  qk_nope_head_dim: width(16, 512),
  qk_rope_head_dim: width(16, 64),
  v_head_dim: width(16, 512),
  rms_norm_eps: z.number().positive(),
  rope_parameters: yarn,
  markov_rank: width(16),
  markov_head_type: only('vanilla'),
  mla_use_nope: only(false),
  mla_use_output_gate: only(false),
  enable_confidence_head: only(true),
  confidence_head_with_markov: only(true),
});
export type DSparkConfig = z.infer<typeof dspark>;

/** DSpark reads K3's embedding, head and hidden states, so it serves only the model that it was made for. */
export function dsparkSchema({ hidden, vocabulary, attention }: K3Config): z.ZodType<DSparkConfig> {
  const same = (value: number) => z.literal(value, `it was made for another model; this one has ${value}`);
  return dspark.extend({
    hidden_size: same(hidden),
    vocab_size: same(vocabulary),
    target_num_hidden_layers: same(attention.length),
    target_layer_ids: dspark.shape.target_layer_ids.refine(
      (ids) => ids.every((id) => id < attention.length),
      'names a layer that the model lacks',
    ),
    mask_token_id: z.int().min(0).lt(vocabulary),
  });
}

/** Floats per position, for each layer's cache. */
export const dsparkCacheWidths = (config: DSparkConfig): number[] =>
  new Array<number>(config.num_hidden_layers).fill(config.kv_lora_rank + config.qk_rope_head_dim);

export const attentionShape = (config: DSparkConfig): K3Config['mla'] => ({
  heads: config.num_attention_heads,
  queryRank: config.q_lora_rank,
  latentRank: config.kv_lora_rank,
  nopeSize: config.qk_nope_head_dim,
  sharedSize: config.qk_rope_head_dim,
  valueSize: config.v_head_dim,
});

/** The tensors to load. They leave out `embed_tokens`, which is a copy of K3's. */
export function dsparkTensors(config: DSparkConfig): Tensors {
  const { hidden_size: hidden, markov_rank: markovRank } = config;
  const layer = {
    'input_layernorm.weight': bf16(hidden),
    'post_attention_layernorm.weight': bf16(hidden),
    ...under('self_attn.', mla(hidden, attentionShape(config), false)),
    ...under('mlp.', mlp(hidden, config.intermediate_size)),
  };
  const tensors: Tensors = {
    'context_proj.weight': bf16(hidden, config.target_layer_ids.length * hidden),
    'context_norm.weight': bf16(hidden),
    'final_norm.weight': bf16(hidden),
    [MARKOV_TABLE]: bf16(config.vocab_size, markovRank),
    'markov_head.markov_w2.weight': bf16(config.vocab_size, markovRank),
    'confidence_head.proj.weight': bf16(1, hidden + markovRank),
    'confidence_head.proj.bias': bf16(1),
  };
  for (let index = 0; index < config.num_hidden_layers; index++)
    Object.assign(tensors, under(`layers.${index}.`, layer));
  return tensors;
}
