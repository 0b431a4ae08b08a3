// How much memory a drafter takes, for the memory plan and for sizing its arena.
import { sum } from '../../../support/units.js';
import { TENSOR_ALIGNMENT } from '../../backend/arena.js';
import type { DrafterCheckpoint } from './checkpoint.js';
import { BLOCK_ROWS, MARKOV_TABLE, type DSparkConfig } from '../dspark/config.js';
import { QWEN_CHUNK_ROWS, qwenCacheBytes, type QwenConfig } from '../qwen/config.js';

const ALIGNMENT_SLACK = 32 * TENSOR_ALIGNMENT;
/** For each of Qwen's tokens: about what its tokenizer and K3's encoder take together. */
const TOKENIZER_BYTES = 2000;

export function dsparkWorkspaceBytes(config: DSparkConfig): number {
  const { qk_nope_head_dim: plain, qk_rope_head_dim: rotary, kv_lora_rank: latentRank } = config;
  const attention =
    config.q_lora_rank + config.num_attention_heads * (plain + 2 * (rotary + latentRank) + config.v_head_dim);
  const heads = config.vocab_size + config.markov_rank;
  const row = 3 * config.hidden_size + rotary + Math.max(attention + 2 * config.intermediate_size, heads);
  return 4 * BLOCK_ROWS * row + ALIGNMENT_SLACK;
}

export function qwenWorkspaceBytes(config: QwenConfig): number {
  const row =
    3 * config.hidden_size + (2 * config.num_attention_heads + 1) * config.head_dim + 2 * config.intermediate_size;
  return 4 * (QWEN_CHUNK_ROWS * row + config.vocab_size) + ALIGNMENT_SLACK;
}

/** DSpark's cache is not counted here: it is part of each sequence's state. */
export function drafterBytes({ kind, config, tensors }: DrafterCheckpoint, sequences: number): number {
  const weights = sum([...tensors].map(([name, { bytes }]) => (name === MARKOV_TABLE ? 0 : bytes)));
  if (kind === 'qwen') {
    return (
      weights + qwenWorkspaceBytes(config) + sequences * qwenCacheBytes(config) + config.vocab_size * TOKENIZER_BYTES
    );
  }
  const keyFolds = [...tensors].map(([name, { bytes }]) => (name.includes('kv_b_proj') ? bytes : 0));
  return weights + sum(keyFolds) + dsparkWorkspaceBytes(config);
}
