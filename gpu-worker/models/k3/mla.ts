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
function foldedQueries({ ops, config, core }: Layer, weight: StageMatrices, code: Tensor): Tensor {
  const { heads, latentRank, nopeSize, sharedSize, valueSize } = config.mla;
  if (!core.keyFold) throw new Error('this layer has no latent attention');
  const q = splitHeads(ops.project(code, weight('self_attn.q_b_proj')), heads);
  const nope = sliceCols(q, 0, nopeSize);
  const { scales } = weight('self_attn.kv_b_proj');
  if (scales)
    ops.gate(
      Elementwise.multiply,
      { ...nope, buffer: scales.buffer, offset: scales.offset, rowStride: 0, headStride: nopeSize + valueSize },
      nope,
    );

  const folded = splitHeads(ops.arena.take(code.rows, heads * (latentRank + sharedSize)), heads);
  ops.projectInto(sliceCols(folded, 0, latentRank), nope, core.keyFold);
  ops.backend.copy(sliceCols(folded, latentRank, sharedSize), sliceCols(q, nopeSize, sharedSize));
  return folded;
}

function valueHalf({ config }: Layer, { weights, scales }: Matrix): Matrix {
  const { heads, nopeSize, valueSize } = config.mla;
  const half = (tensor: Tensor): Tensor => sliceRows(perHeadWeights(tensor, heads), nopeSize, valueSize);
  return { weights: half(weights), scales: scales && half(scales) };
}

/** The steps of latent attention over one chunk of rows, which the dense and the sparse kind share. */
export class LatentAttention {
  /** The normalised bottleneck that the queries are made from. */
  readonly code: Tensor;
  /** Each row's cache entry: its latent, its shared key channels, and then `extraCols` for the caller to fill. */
  readonly entries: Tensor;
  private readonly queries: Tensor;
  private readonly mixed: Tensor;

  constructor(
    private readonly layer: Layer,
    private readonly weight: StageMatrices,
    x: Tensor,
    extraCols = 0,
  ) {
    const { ops, config, core } = layer;
    const { heads, latentRank, sharedSize } = config.mla;
    this.code = ops.project(x, weight('self_attn.q_a_proj'));
    ops.normalize(this.code, core.vector('self_attn.q_a_layernorm.weight'), BOTTLENECK_EPSILON);
    this.queries = foldedQueries(layer, weight, this.code);
    this.entries = ops.arena.take(x.rows, latentRank + sharedSize + extraCols);
    ops.projectInto(sliceCols(this.entries, 0, latentRank + sharedSize), x, weight('self_attn.kv_a_proj_with_mqa'));
    const latents = sliceCols(this.entries, 0, latentRank);
    ops.normalize(latents, core.vector('self_attn.kv_a_layernorm.weight'), BOTTLENECK_EPSILON);
    this.mixed = splitHeads(ops.arena.take(x.rows, heads * latentRank), heads);
  }

  /** Adds a run's entries to its sequence's cache, and returns the cache up to them. */
  append({ segment, row, rows, position }: Run): Tensor {
    const cache = segment.state.cache(this.layer.stateIndex, position + rows);
    this.layer.ops.backend.copy(sliceRows(cache, position, rows), sliceRows(this.entries, row, rows));
    return cache;
  }

  /** Attends for the rows that end `cache`: to every position that they see, or only to their `selected` ones. */
  attend(row: number, rows: number, cache: Tensor, selected?: Tensor): void {
    const { backend } = this.layer.ops;
    const { latentRank, nopeSize, sharedSize } = this.layer.config.mla;
    const [out, q] = [sliceRows(this.mixed, row, rows), sliceRows(this.queries, row, rows)];
    const [keys, values] = [sliceCols(cache, 0, latentRank + sharedSize), sliceCols(cache, 0, latentRank)];
    const scale = 1 / Math.sqrt(nopeSize + sharedSize);
    if (selected) backend.attendSelected(out, q, keys, values, selected, scale);
    else backend.attend(out, q, keys, values, scale, true);
  }

  /** The heads' outputs, before their gate. */
  outputs(): Tensor {
    const { ops, config } = this.layer;
    const { heads, valueSize } = config.mla;
    const out = ops.arena.take(this.mixed.rows, heads * valueSize);
    ops.projectInto(splitHeads(out, heads), this.mixed, valueHalf(this.layer, this.weight('self_attn.kv_b_proj')));
    return out;
  }
}

export function latentAttention(layer: Layer, weight: StageMatrices, x: Tensor, runs: readonly Run[]): Tensor {
  const attention = new LatentAttention(layer, weight, x);
  for (const run of runs) attention.attend(run.row, run.rows, attention.append(run));
  return attention.outputs();
}
