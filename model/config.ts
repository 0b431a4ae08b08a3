// Reads config.json, and refuses what this engine would compute wrongly or its backends cannot take.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { UserError } from '../support/errors.js';
import { metadataFolder } from './layout.js';
import { checkSchema, readJsonFile } from '../support/text-file.js';
import type { K3Config } from './types.js';

export const MAX_CONFIG_BYTES = 1 << 20;
const MAX_LAYERS = 1024;
const MAX_DEPTH_SOURCES = 128;
const MAX_KEY_WIDTH = 576;

export const only = <const Value extends string | number | boolean>(value: Value): z.ZodLiteral<Value> =>
  z.literal(value, `unsupported; only ${JSON.stringify(value)} is implemented`);
export const count = (max: number): z.ZodInt => z.int().min(1).max(max);
export const width = (multiple: number, max = 1 << 20): z.ZodInt =>
  count(max).multipleOf(multiple, `unsupported; it must be a multiple of ${multiple}`);
const layerList = z.array(count(MAX_LAYERS)).max(MAX_LAYERS);

const quantization = z.object({
  quant_method: only('compressed-tensors'),
  format: only('mxfp4-pack-quantized'),
  config_groups: z.record(
    z.string(),
    z.object({
      input_activations: z.null('unsupported; activations stay float32').optional(),
      weights: z.object({ type: only('float'), num_bits: only(4), group_size: only(32) }),
    }),
  ),
});

const indexerConfig = z.object({
  dsa_layers: layerList,
  index_topk: count(1 << 20),
  index_num_heads: count(64),
  index_head_dim: width(16, 256),
  index_rope_dim: only(0),
  index_k_norm_type: only('layernorm'),
  index_topk_freq: only(1),
  index_skip_topk_offset: z.int(),
});

const textConfig = z.object({
  model_type: only('kimi_linear'),
  hidden_act: only('situ'),
  moe_router_activation_func: only('sigmoid'),
  topk_method: only('noaux_tc'),
  num_expert_group: only(1),
  moe_layer_freq: only(1),
  moe_renormalize: only(true),
  latent_moe_use_norm: only(true),
  mla_use_nope: only(true),
  mla_use_output_gate: only(true),
  tie_word_embeddings: only(false).optional(),
  quantization_config: quantization,
  vocab_size: count(1 << 22),
  max_position_embeddings: count(2 ** 31 - 1),
  hidden_size: width(16),
  rms_norm_eps: z.number().positive(),
  num_hidden_layers: count(MAX_LAYERS),
  attn_res_block_size: count(MAX_LAYERS),
  first_k_dense_replace: z.int().min(0),
  intermediate_size: width(16),
  activation_situ_beta: z.number().positive(),
  activation_situ_linear_beta: z.number().positive(),
  linear_attn_config: z.object({
    use_full_rank_gate: only(true),
    kda_layers: layerList,
    full_attn_layers: layerList,
    num_heads: count(1024),
    head_dim: z.literal([32, 64, 128], 'unsupported; it must be 32, 64 or 128'),
    short_conv_kernel_size: z.int().min(2).max(8),
    gate_lower_bound: z.number().negative(),
  }),
  num_attention_heads: count(1024),
  num_key_value_heads: z.int().optional(),
  q_lora_rank: width(16),
  kv_lora_rank: width(16, 512),
  qk_nope_head_dim: width(16, 512),
  qk_rope_head_dim: width(16, 512),
  v_head_dim: width(16, 512),
  num_experts: count(4096),
  num_experts_per_token: count(64),
  num_shared_experts: count(64),
  routed_expert_hidden_size: width(32),
  moe_intermediate_size: width(32),
  routed_scaling_factor: z.number().positive(),
  dsa_config: indexerConfig.optional(),
});
type TextConfig = z.infer<typeof textConfig>;

const releaseConfig = z.object({
  model_type: z.literal(['kimi_k3', 'kimi_k31'], 'unsupported; only "kimi_k3" and "kimi_k31" are implemented'),
  text_config: textConfig,
});

function indexerFault(modelType: string, { dsa_config: indexer, linear_attn_config }: TextConfig): string | undefined {
  if (!indexer) return modelType === 'kimi_k31' ? 'kimi_k31 needs text_config.dsa_config' : undefined;
  if (modelType !== 'kimi_k31') return `${modelType} cannot have text_config.dsa_config, which is kimi_k31's`;
  const [indexed, full] = [indexer.dsa_layers, linear_attn_config.full_attn_layers].map((list) =>
    list.toSorted().join(),
  );
  return indexed === full ? undefined : 'dsa_layers other than full_attn_layers are unsupported';
}

/** Describes the first conflict among fields that are each valid alone. */
function contradiction(text: TextConfig): string | undefined {
  const layers = text.num_hidden_layers;
  const listed = [...text.linear_attn_config.kda_layers, ...text.linear_attn_config.full_attn_layers];
  if (listed.length !== layers || listed.sort((a, b) => a - b).some((layer, index) => layer !== index + 1)) {
    return `kda_layers and full_attn_layers must together list each of the layers 1 to ${layers} once`;
  }
  if (text.first_k_dense_replace >= layers) return 'first_k_dense_replace leaves no layer with experts';
  if (text.num_experts_per_token > text.num_experts) return 'num_experts_per_token is above num_experts';
  if ((text.num_key_value_heads ?? text.num_attention_heads) !== text.num_attention_heads) {
    return 'a num_key_value_heads other than num_attention_heads is unsupported';
  }
  if (text.kv_lora_rank + text.qk_rope_head_dim > MAX_KEY_WIDTH) {
    return `kv_lora_rank + qk_rope_head_dim above ${MAX_KEY_WIDTH} is unsupported`;
  }
  if (Math.ceil(layers / text.attn_res_block_size) >= MAX_DEPTH_SOURCES) {
    return `an attn_res_block_size that makes ${MAX_DEPTH_SOURCES} blocks or more is unsupported`;
  }
  return undefined;
}

/** `json` is the content of a config.json, and `source` names it in errors. */
export function parseConfig(json: unknown, source = 'config.json'): K3Config {
  const { model_type: modelType, text_config: text } = checkSchema(source, json, releaseConfig);
  const fault = contradiction(text) ?? indexerFault(modelType, text);
  if (fault) throw new UserError(`${source}: ${fault}`);
  const { linear_attn_config: linear, dsa_config: dsa } = text;
  return {
    vocabulary: text.vocab_size,
    maxPositions: text.max_position_embeddings,
    hidden: text.hidden_size,
    normEpsilon: text.rms_norm_eps,
    attention: Array.from({ length: text.num_hidden_layers }, (_, layer) =>
      linear.kda_layers.includes(layer + 1) ? 'kda' : 'mla',
    ),
    blockSize: text.attn_res_block_size,
    denseLayers: text.first_k_dense_replace,
    denseInner: text.intermediate_size,
    situ: { gateCap: text.activation_situ_beta, upCap: text.activation_situ_linear_beta },
    kda: {
      heads: linear.num_heads,
      headSize: linear.head_dim,
      convWidth: linear.short_conv_kernel_size,
      gateLowerBound: linear.gate_lower_bound,
    },
    mla: {
      heads: text.num_attention_heads,
      queryRank: text.q_lora_rank,
      latentRank: text.kv_lora_rank,
      nopeSize: text.qk_nope_head_dim,
      sharedSize: text.qk_rope_head_dim,
      valueSize: text.v_head_dim,
    },
    ...(dsa && { indexer: { heads: dsa.index_num_heads, size: dsa.index_head_dim, keep: dsa.index_topk } }),
    moe: {
      experts: text.num_experts,
      perToken: text.num_experts_per_token,
      latent: text.routed_expert_hidden_size,
      inner: text.moe_intermediate_size,
      sharedInner: text.moe_intermediate_size * text.num_shared_experts,
      scaling: text.routed_scaling_factor,
    },
  };
}

export function readConfig(root: string): K3Config {
  const folder = metadataFolder(root);
  const path = join(folder, 'config.json');
  if (!existsSync(path)) {
    throw new UserError(
      `${folder} has no config.json; give the folder of a Kimi K3 checkpoint, or run "deltafin setup"`,
    );
  }
  return parseConfig(readJsonFile(path, z.unknown(), MAX_CONFIG_BYTES), path);
}
