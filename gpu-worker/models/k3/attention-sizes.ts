// The kinds of attention, and the memory that each needs. attention.ts runs them, and model/spine-tensors.ts lists their weights.
import type { K3Config } from '../../../model/types.js';

export type AttentionKind = 'kda' | 'mla' | 'sparseMla';

export interface AttentionSizes {
  /** The floats that it caches for each position, or 0 if its state does not grow. */
  readonly cacheWidth: number;
  /** The most temporary floats that it takes for each row, its output gate included. */
  readonly rowFloats: number;
}

export const attentionKindOf = ({ attention, indexer }: K3Config, layer: number): AttentionKind =>
  attention[layer] === 'mla' && indexer ? 'sparseMla' : attention[layer];

/** What one row feeds one KDA layer: q, k, v and forget, and beta padded to keep rows aligned. */
export const kdaInputFloats = ({ kda }: K3Config): number =>
  4 * kda.heads * kda.headSize + 4 * Math.ceil(kda.heads / 4);

export function attentionSizes(config: K3Config, kind: AttentionKind): AttentionSizes {
  const { kda, mla, indexer } = config;
  if (kind === 'kda') {
    return { cacheWidth: 0, rowFloats: kdaInputFloats(config) + kda.headSize + 4 * kda.heads * kda.headSize };
  }
  const entry = mla.latentRank + mla.sharedSize;
  const perHead = mla.nopeSize + mla.sharedSize + entry + mla.latentRank + 2 * mla.valueSize;
  const dense = { cacheWidth: entry, rowFloats: mla.queryRank + entry + mla.heads * perHead };
  if (kind === 'mla' || !indexer) return dense;
  const { heads, size, keep } = indexer;
  return { cacheWidth: entry + size, rowFloats: dense.rowFloats + size + heads * (size + 1) + keep };
}

export const layerAttentionSizes = (config: K3Config): AttentionSizes[] =>
  config.attention.map((_, layer) => attentionSizes(config, attentionKindOf(config, layer)));
