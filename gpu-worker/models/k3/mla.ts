// Multi-head latent attention over a cache of latents: `kv_b_proj` is folded into the query and the output.
import { Elementwise, type Tensor } from '../../backend/backend.js';
import { perHeadWeights, sliceCols, sliceRows, splitHeads } from '../../backend/tensor.js';
import type { Matrix } from '../../weights/loader.js';
import type { Layer } from './layer.js';
import type { Run } from './rows.js';
import type { StageMatrices } from './weights.js';

// The two bottleneck norms ignore the config's epsilon.
const BOTTLENECK_EPSILON = 1e-6;

/** [rows, heads, latentRank + sharedSize]: queries that meet the cache's entries directly. */
function foldedQueries({ ops, config, core }: Layer, weight: StageMatrices, x: Tensor): Tensor {
  const { heads, latentRank, nopeSize, sharedSize, valueSize } = config.mla;
  if (!core.keyFold) throw new Error('this layer has no latent attention');
  const code = ops.project(x, weight('self_attn.q_a_proj'));
  ops.normalize(code, core.vector('self_attn.q_a_layernorm.weight'), BOTTLENECK_EPSILON);
  const q = splitHeads(ops.project(code, weight('self_attn.q_b_proj')), heads);
  const nope = sliceCols(q, 0, nopeSize);
  const { scales } = weight('self_attn.kv_b_proj');
  if (scales)
    ops.gate(
      Elementwise.multiply,
      { ...nope, buffer: scales.buffer, offset: scales.offset, rowStride: 0, headStride: nopeSize + valueSize },
      nope,
    );

  const folded = splitHeads(ops.arena.take(x.rows, heads * (latentRank + sharedSize)), heads);
  ops.projectInto(sliceCols(folded, 0, latentRank), nope, core.keyFold);
  ops.backend.copy(sliceCols(folded, latentRank, sharedSize), sliceCols(q, nopeSize, sharedSize));
  return folded;
}

function valueHalf({ config }: Layer, { weights, scales }: Matrix): Matrix {
  const { heads, nopeSize, valueSize } = config.mla;
  const half = (tensor: Tensor): Tensor => sliceRows(perHeadWeights(tensor, heads), nopeSize, valueSize);
  return { weights: half(weights), scales: scales && half(scales) };
}

/** Returns the heads' outputs, before their gate. */
export function latentAttention(layer: Layer, weight: StageMatrices, x: Tensor, runs: readonly Run[]): Tensor {
  const { ops, config, core, stateIndex } = layer;
  const { heads, latentRank, nopeSize, sharedSize, valueSize } = config.mla;
  const queries = foldedQueries(layer, weight, x);
  const entries = ops.project(x, weight('self_attn.kv_a_proj_with_mqa'));
  ops.normalize(sliceCols(entries, 0, latentRank), core.vector('self_attn.kv_a_layernorm.weight'), BOTTLENECK_EPSILON);

  const mixed = splitHeads(ops.arena.take(x.rows, heads * latentRank), heads);
  const scale = 1 / Math.sqrt(nopeSize + sharedSize);
  for (const { segment, row, rows, position } of runs) {
    const cache = segment.state.cache(stateIndex, position + rows);
    ops.backend.copy(sliceRows(cache, position, rows), sliceRows(entries, row, rows));
    const values = sliceCols(cache, 0, latentRank);
    ops.backend.attend(sliceRows(mixed, row, rows), sliceRows(queries, row, rows), cache, values, scale, true);
  }

  const out = ops.arena.take(x.rows, heads * valueSize);
  ops.projectInto(splitHeads(out, heads), mixed, valueHalf(layer, weight('self_attn.kv_b_proj')));
  return out;
}
