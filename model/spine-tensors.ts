// The name, type and shape of every tensor that a config calls for.
import type { TensorSpec } from './safetensors.js';
import type { K3Config } from './types.js';

/** Files name a text tensor with this prefix; a `Spine` names it without. */
export const TEXT_PREFIX = 'language_model.';
export const EMBEDDING = 'model.embed_tokens.weight';
/** `A_log` holds one value per head, then zeros up to this length. */
const PADDED_HEADS = 128;

/** Whether a tensor is a BF16 matrix that `matmul` takes. The embedding is only looked up. */
export const isMultiplied = (name: string, { dtype, shape }: TensorSpec): boolean =>
  dtype === 'BF16' && shape.length === 2 && name !== EMBEDDING && !name.includes('res_proj');

export const INDEXER = 'self_attn.indexer.';

/** Whether the int8 spine covers a tensor. An indexer decides what is seen, so it stays exact. */
export const isQuantized = (name: string, spec: TensorSpec): boolean =>
  isMultiplied(name, spec) && !name.includes(INDEXER);

export type Tensors = Record<string, TensorSpec>;

export const bf16 = (...shape: number[]): TensorSpec => ({ dtype: 'BF16', shape });
const f32 = (...shape: number[]): TensorSpec => ({ dtype: 'F32', shape });
export const under = (prefix: string, tensors: Tensors): Tensors =>
  Object.fromEntries(Object.entries(tensors).map(([name, spec]) => [prefix + name, spec]));

const depthMix = (name: string, hidden: number): Tensors => ({
  [`${name}_norm.weight`]: bf16(hidden),
  [`${name}_proj.weight`]: bf16(1, hidden),
});

export const mlp = (hidden: number, inner: number): Tensors => ({
  'gate_proj.weight': bf16(inner, hidden),
  'up_proj.weight': bf16(inner, hidden),
  'down_proj.weight': bf16(hidden, inner),
});

function kda({ hidden, kda: { heads, headSize, convWidth } }: K3Config): Tensors {
  const width = heads * headSize;
  return {
    A_log: f32(Math.max(PADDED_HEADS, heads)),
    dt_bias: f32(width),
    'q_conv1d.weight': f32(width, 1, convWidth),
    'k_conv1d.weight': f32(width, 1, convWidth),
    'v_conv1d.weight': f32(width, 1, convWidth),
    'o_norm.weight': f32(headSize),
    'q_proj.weight': bf16(width, hidden),
    'k_proj.weight': bf16(width, hidden),
    'v_proj.weight': bf16(width, hidden),
    'g_proj.weight': bf16(width, hidden),
    'f_a_proj.weight': bf16(headSize, hidden),
    'f_b_proj.weight': bf16(width, headSize),
    'b_proj.weight': bf16(heads, hidden),
    'o_proj.weight': bf16(hidden, width),
  };
}

/** Latent attention. DSpark's has no output gate. */
export function mla(hidden: number, shape: K3Config['mla'], isGated: boolean): Tensors {
  const { heads, queryRank, latentRank, nopeSize, sharedSize, valueSize } = shape;
  return {
    'q_a_proj.weight': bf16(queryRank, hidden),
    'q_a_layernorm.weight': bf16(queryRank),
    'q_b_proj.weight': bf16(heads * (nopeSize + sharedSize), queryRank),
    'kv_a_proj_with_mqa.weight': bf16(latentRank + sharedSize, hidden),
    'kv_a_layernorm.weight': bf16(latentRank),
    'kv_b_proj.weight': bf16(heads * (nopeSize + valueSize), latentRank),
    ...(isGated && { 'g_proj.weight': bf16(heads * valueSize, hidden) }),
    'o_proj.weight': bf16(hidden, heads * valueSize),
  };
}

function indexer({ hidden, mla: { queryRank }, indexer: shape }: K3Config): Tensors {
  if (!shape) return {};
  return {
    'wq_b.weight': bf16(shape.heads * shape.size, queryRank),
    'wk.weight': bf16(shape.size, hidden),
    'weights_proj.weight': bf16(shape.heads, hidden),
    'k_norm.weight': bf16(shape.size),
    'k_norm.bias': bf16(shape.size),
  };
}

function moe({ hidden, moe: { experts, latent, sharedInner } }: K3Config): Tensors {
  return {
    'gate.weight': bf16(experts, hidden),
    'gate.e_score_correction_bias': f32(experts),
    'routed_expert_down_proj.weight': bf16(latent, hidden),
    'routed_expert_norm.weight': bf16(latent),
    'routed_expert_up_proj.weight': bf16(hidden, latent),
    ...under('shared_experts.', mlp(hidden, sharedInner)),
  };
}

/** One layer's non-expert tensors. */
export function layerTensors(config: K3Config, layer: number): Map<string, TensorSpec> {
  const { hidden } = config;
  const isDense = layer < config.denseLayers;
  const tensors = {
    'input_layernorm.weight': bf16(hidden),
    'post_attention_layernorm.weight': bf16(hidden),
    ...depthMix('self_attention_res', hidden),
    ...depthMix('mlp_res', hidden),
    ...under('self_attn.', config.attention[layer] === 'kda' ? kda(config) : mla(hidden, config.mla, true)),
    ...(config.attention[layer] === 'mla' && under(INDEXER, indexer(config))),
    ...(isDense ? under('mlp.', mlp(hidden, config.denseInner)) : under('block_sparse_moe.', moe(config))),
  };
  return new Map(Object.entries(under(`model.layers.${layer}.`, tensors)));
}

/** The tensors before the first layer and after the last. */
export function outerTensors({ vocabulary, hidden }: K3Config): Map<string, TensorSpec> {
  return new Map(
    Object.entries({
      [EMBEDDING]: bf16(vocabulary, hidden),
      ...depthMix('model.output_attn_res', hidden),
      'model.norm.weight': bf16(hidden),
      'lm_head.weight': bf16(vocabulary, hidden),
    }),
  );
}

/** Every non-expert tensor, layer by layer and then the outer ones, named as in a `Spine`. */
export function spineTensors(config: K3Config): Map<string, TensorSpec> {
  const layers = config.attention.flatMap((_, layer) => [...layerTensors(config, layer)]);
  return new Map([...layers, ...outerTensors(config)]);
}

export const expertPrefix = (layer: number, expert: number): string =>
  `model.layers.${layer}.block_sparse_moe.experts.${expert}.`;

/** An expert's six tensors in stored order, by their names after `expertPrefix`. */
export function expertTensors({ moe: { latent, inner } }: K3Config): Map<string, TensorSpec> {
  const matrix = (name: string, rows: number, cols: number): [string, TensorSpec][] => [
    [`${name}.weight_packed`, { dtype: 'U8', shape: [rows, cols / 2] }],
    [`${name}.weight_scale`, { dtype: 'U8', shape: [rows, cols / 32] }],
  ];
  return new Map([...matrix('w1', inner, latent), ...matrix('w2', latent, inner), ...matrix('w3', inner, latent)]);
}
