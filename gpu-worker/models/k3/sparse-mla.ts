// Kimi K3.1's latent attention: an indexer rates every position so far, and a row attends only to the best of them.
// A position's index key ends its cache entry, so it is grown, rewound and saved with the latent.
import { INDEXER } from '../../../model/spine-tensors.js';
import type { Tensor } from '../../backend/backend.js';
import { sliceCols, sliceRows, splitHeads } from '../../backend/tensor.js';
import type { Layer } from './layer.js';
import { LatentAttention } from './mla.js';
import type { Run } from './rows.js';
import type { StageMatrices } from './weights.js';

export function sparseAttention(layer: Layer, weight: StageMatrices, x: Tensor, runs: readonly Run[]): Tensor {
  const { ops, config, core } = layer;
  if (!config.indexer) throw new Error('this model has no indexer');
  const { heads, size, keep } = config.indexer;
  const indexKeysOf = (entries: Tensor): Tensor => sliceCols(entries, entries.cols - size, size);
  const attention = new LatentAttention(layer, weight, x, size);
  const keys = ops.projectInto(indexKeysOf(attention.entries), x, weight(`${INDEXER}wk`));
  const [gain, bias] = [core.vector(`${INDEXER}k_norm.weight`), core.vector(`${INDEXER}k_norm.bias`)];
  ops.backend.layerNorm(keys, keys, gain, bias, config.normEpsilon);

  // The model also divides a score by sqrt(heads × size), which changes no order and is left out.
  let rating: Record<'queries' | 'weights' | 'ids', Tensor> | undefined;
  for (const run of runs) {
    const cache = attention.append(run);
    // Only a row's position decides whether it selects, so the way rows are cut into runs changes no bit.
    const denseRows = Math.max(0, Math.min(run.rows, keep - run.position));
    if (denseRows > 0) attention.attend(run.row, denseRows, sliceRows(cache, 0, run.position + denseRows));
    if (denseRows === run.rows) continue;
    rating ??= {
      queries: splitHeads(ops.project(attention.code, weight(`${INDEXER}wq_b`)), heads),
      weights: splitHeads(ops.project(x, weight(`${INDEXER}weights_proj`)), heads),
      ids: ops.arena.take(x.rows, keep),
    };
    const [row, rows] = [run.row + denseRows, run.rows - denseRows];
    const [ids, queries, weights] = [rating.ids, rating.queries, rating.weights].map((all) =>
      sliceRows(all, row, rows),
    );
    ops.backend.selectKeys(ids, queries, weights, indexKeysOf(cache));
    attention.attend(row, rows, cache, ids);
  }
  return attention.outputs();
}
