// Kimi K3.1's latent attention: an indexer rates every position so far, and a row attends only to the best of them.
// A position's index key ends its cache entry, so it is grown, rewound and saved with the latent.
import { INDEXER } from '../../../model/spine-tensors.js';
import type { KeyRun, Tensor } from '../../backend/backend.js';
import { sliceCols, sliceRows, splitHeads } from '../../backend/tensor.js';
import { roundsOf } from './attention-rounds.js';
import type { Layer } from './layer.js';
import { LatentAttention } from './mla.js';
import type { Run } from './rows.js';
import type { StageMatrices } from './weights.js';

/**
 * A row that sees at most `keep` positions attends to them all, and the others select. Only a row's position decides
 * which, so the way rows are cut into runs changes no bit.
 */
function splitAt(keep: number, runs: readonly KeyRun[]): Record<'dense' | 'selecting', KeyRun[]> {
  const [dense, selecting]: KeyRun[][] = [[], []];
  for (const { row, rows, keys } of runs) {
    const position = keys.rows - rows;
    const denseRows = Math.max(0, Math.min(rows, keep - position));
    if (denseRows > 0) dense.push({ row, rows: denseRows, keys: sliceRows(keys, 0, position + denseRows) });
    if (denseRows < rows) selecting.push({ row: row + denseRows, rows: rows - denseRows, keys });
  }
  return { dense, selecting };
}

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
  for (const round of roundsOf(runs)) {
    const { dense, selecting } = splitAt(keep, attention.append(round));
    if (dense.length > 0) attention.attend(dense);
    if (selecting.length === 0) continue;
    rating ??= {
      queries: splitHeads(ops.project(attention.code, weight(`${INDEXER}wq_b`)), heads),
      weights: splitHeads(ops.project(x, weight(`${INDEXER}weights_proj`)), heads),
      ids: ops.arena.take(x.rows, keep),
    };
    const indexed = selecting.map((run) => ({ ...run, keys: indexKeysOf(run.keys) }));
    ops.backend.selectKeysRuns(rating.ids, rating.queries, rating.weights, indexed);
    attention.attend(selecting, rating.ids);
  }
  return attention.outputs();
}
