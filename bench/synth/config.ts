// The small files of a synthetic checkpoint: K3's config at another depth, and a tokenizer that fits its vocabulary.
import { Marker } from '../../model/stop-ids.js';
import { SPECIAL_TOKENS } from '../../model/tokenizer.js';

export const REAL_VOCABULARY = 163_840;
/** Marks a config.json as one that `bench synth` wrote, and so may replace. */
export const SYNTHETIC_NAME = 'deltafin-synthetic';

export interface SyntheticShape {
  /** The first is dense. Every fourth and the last have MLA, as in K3. */
  readonly layers: number;
  readonly experts: number;
  /** At least 512. Default: K3's. */
  readonly vocab?: number;
  /** A spine of a few megabytes around experts of the real size. */
  readonly narrow?: boolean;
  /** Kimi K3.1: an indexer in every MLA layer. */
  readonly sparse?: boolean;
  /** Fields of `text_config`. */
  readonly overrides?: Readonly<Record<string, unknown>>;
}

const QUANTIZATION = {
  config_groups: {
    group_0: {
      format: 'mxfp4-pack-quantized',
      input_activations: null,
      output_activations: null,
      targets: ['Linear'],
      weights: {
        group_size: 32,
        num_bits: 4,
        scale_dtype: 'torch.uint8',
        strategy: 'group',
        symmetric: true,
        type: 'float',
      },
    },
  },
  format: 'mxfp4-pack-quantized',
  quant_method: 'compressed-tensors',
  quantization_status: 'compressed',
};

const INDEXER = {
  index_topk: 2048,
  index_num_heads: 32,
  index_head_dim: 128,
  index_rope_dim: 0,
  index_k_norm_type: 'layernorm',
  index_topk_freq: 1,
  index_skip_topk_offset: 1,
};

const NARROW = { hidden_size: 128, intermediate_size: 256, q_lora_rank: 64, kv_lora_rank: 64, num_shared_experts: 1 };

export function specialIds(vocab: number): { bos_token_id: number; eos_token_id: number; pad_token_id: number } {
  return { bos_token_id: vocab - SPECIAL_TOKENS, eos_token_id: vocab - SPECIAL_TOKENS + 2, pad_token_id: vocab - 1 };
}

/** The content of a config.json at K3's width. 93 layers of 896 experts give K3's own dimensions. */
export function realConfigJson(shape: SyntheticShape): Record<string, unknown> {
  const { layers, experts, vocab = REAL_VOCABULARY, narrow = false } = shape;
  const numbers = Array.from({ length: layers }, (_, index) => index + 1);
  const hasMla = (layer: number): boolean => layer % 4 === 0 || layer === layers;
  const heads = narrow ? 1 : 96;
  const shared = { dtype: 'bfloat16', tie_word_embeddings: false, ...specialIds(vocab) };
  return {
    _name_or_path: SYNTHETIC_NAME,
    architectures: ['KimiK3ForConditionalGeneration'],
    model_type: shape.sparse ? 'kimi_k31' : 'kimi_k3',
    ...shared,
    text_config: {
      architectures: ['KimiLinearForCausalLM'],
      model_type: 'kimi_linear',
      ...shared,
      vocab_size: vocab,
      max_position_embeddings: 1_048_576,
      num_hidden_layers: layers,
      num_nextn_predict_layers: 0,
      hidden_size: 7168,
      rms_norm_eps: 1e-5,
      attn_res_block_size: 12,
      first_k_dense_replace: 1,
      intermediate_size: 33_792,
      hidden_act: 'situ',
      activation_situ_beta: 4,
      activation_situ_linear_beta: 25,
      linear_attn_config: {
        kda_layers: numbers.filter((layer) => !hasMla(layer)),
        full_attn_layers: numbers.filter(hasMla),
        num_heads: heads,
        head_dim: 128,
        short_conv_kernel_size: 4,
        gate_lower_bound: -5,
        use_full_rank_gate: true,
      },
      num_attention_heads: heads,
      num_key_value_heads: heads,
      q_lora_rank: 1536,
      kv_lora_rank: 512,
      qk_nope_head_dim: 128,
      qk_rope_head_dim: 64,
      v_head_dim: 128,
      mla_use_nope: true,
      mla_use_output_gate: true,
      num_experts: experts,
      num_experts_per_token: Math.min(16, experts),
      num_shared_experts: 2,
      routed_expert_hidden_size: 3584,
      moe_intermediate_size: 3072,
      routed_scaling_factor: 1,
      latent_moe_use_norm: true,
      moe_layer_freq: 1,
      moe_renormalize: true,
      moe_router_activation_func: 'sigmoid',
      num_expert_group: 1,
      topk_group: 1,
      topk_method: 'noaux_tc',
      use_grouped_topk: true,
      quantization_config: QUANTIZATION,
      ...(shape.sparse && { dsa_config: { dsa_layers: numbers.filter(hasMla), ...INDEXER } }),
      ...(narrow ? NARROW : {}),
      ...shape.overrides,
    },
  };
}

/** The 256 bytes, then lower-case words, with and without a leading space, shortest first. */
export function rankFile(vocab: number): string {
  const tokens = Array.from({ length: 256 }, (_, byte) => Buffer.of(byte));
  const letters = Array.from('abcdefghijklmnopqrstuvwxyz');
  const words = [' ', ...letters];
  for (let stem = 0; tokens.length < vocab; stem++) {
    const longer = letters.map((letter) => words[stem] + letter);
    words.push(...longer);
    tokens.push(...longer.map((word) => Buffer.from(word)));
  }
  return tokens
    .slice(0, vocab - SPECIAL_TOKENS)
    .map((token, rank) => `${token.toString('base64')} ${rank}\n`)
    .join('');
}

export function tokenizerConfigJson(vocab: number): Record<string, unknown> {
  const first = vocab - SPECIAL_TOKENS;
  const spellings = ['[BOS]', '[EOS]', ...Object.values(Marker)];
  return {
    tokenizer_class: 'TikTokenTokenizer',
    bos_token: '[BOS]',
    eos_token: '[EOS]',
    added_tokens_decoder: Object.fromEntries(
      spellings.map((content, offset) => [first + offset, { content, special: true }]),
    ),
  };
}
