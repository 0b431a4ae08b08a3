// Qwen3's config.json, and the tensors that it calls for.
import { z } from 'zod';
import { count, only, width } from '../../../model/config.js';
import { bf16, mlp, under, type Tensors } from '../../../model/spine-tensors.js';

/** Qwen sees only the latest text: its cache is 229 kB a token, and a guess owes little to what lies further back. */
export const QWEN_WINDOW = 2048;
export const QWEN_CHUNK_ROWS = 256;
export const QWEN_EMBEDDING = 'model.embed_tokens.weight';

export const qwenSchema = z
  .object({
    hidden_act: only('silu'),
    attention_bias: only(false).optional(),
    use_sliding_window: only(false).optional(),
    rope_scaling: z.null('unsupported').optional(),
    tie_word_embeddings: only(true),
    vocab_size: count(1 << 22),
    hidden_size: width(16),
    intermediate_size: width(16),
    num_hidden_layers: count(128),
    num_attention_heads: count(1024),
    num_key_value_heads: count(1024),
    head_dim: width(16, 512),
    rms_norm_eps: z.number().positive(),
    rope_theta: z.number().gt(1),
  })
  .refine(
    (config) => config.num_attention_heads % config.num_key_value_heads === 0,
    'its heads do not divide into groups',
  );
export type QwenConfig = z.infer<typeof qwenSchema>;

/** The size of one sequence's cache. */
export const qwenCacheBytes = (config: QwenConfig): number =>
  4 * QWEN_WINDOW * 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim;

export function qwenTensors(config: QwenConfig): Tensors {
  const { hidden_size: hidden, head_dim: headSize } = config;
  const [queries, keys] = [config.num_attention_heads * headSize, config.num_key_value_heads * headSize];
  const layer = {
    'input_layernorm.weight': bf16(hidden),
    'post_attention_layernorm.weight': bf16(hidden),
    'self_attn.q_proj.weight': bf16(queries, hidden),
    'self_attn.k_proj.weight': bf16(keys, hidden),
    'self_attn.v_proj.weight': bf16(keys, hidden),
    'self_attn.q_norm.weight': bf16(headSize),
    'self_attn.k_norm.weight': bf16(headSize),
    'self_attn.o_proj.weight': bf16(hidden, queries),
    ...under('mlp.', mlp(hidden, config.intermediate_size)),
  };
  const tensors: Tensors = { [QWEN_EMBEDDING]: bf16(config.vocab_size, hidden), 'model.norm.weight': bf16(hidden) };
  for (let index = 0; index < config.num_hidden_layers; index++)
    Object.assign(tensors, under(`model.layers.${index}.`, layer));
  return tensors;
}
