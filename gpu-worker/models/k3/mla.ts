// Multi-head latent attention over a cache of latents: `kv_b_proj` is folded into the query and the output.
import { Elementwise, type KeyRun, type Tensor } from '../../backend/backend.js';
import { perHeadWeights, sliceCols, sliceRows, splitHeads } from '../../backend/tensor.js';
import type { Matrix } from '../../weights/loader.js';
import { roundsOf } from './attention-rounds.js';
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

  /** Adds the runs' entries to their sequences' caches. Each run comes back with the cache up to its end as its keys. */
  append(runs: readonly Run[]): KeyRun[] {
    const { ops, stateIndex } = this.layer;
    const cached = runs.map(({ segment, row, rows, position }) => ({
      row,
      rows,
      keys: segment.state.cache(stateIndex, position + rows),
    }));
    ops.backend.copyEach(
      cached.map(({ row, rows, keys }) => ({
        out: sliceRows(keys, keys.rows - rows, rows),
        x: sliceRows(this.entries, row, rows),
      })),
    );
    return cached;
  }

  /** Attends for the rows that end each run's cache: to every position that they see, or only to their `selected` ones. */
  attend(cached: readonly KeyRun[], selected?: Tensor): void {
    const { backend } = this.layer.ops;
    const { latentRank, nopeSize, sharedSize } = this.layer.config.mla;
    const runs = cached.map(({ row, rows, keys }) => ({
      row,
      rows,
      keys: sliceCols(keys, 0, latentRank + sharedSize),
    }));
    const scale = 1 / Math.sqrt(nopeSize + sharedSize);
    if (selected) backend.attendSelectedRuns(this.mixed, this.queries, runs, selected, scale);
    else backend.attendRuns(this.mixed, this.queries, runs, scale);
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
  for (const round of roundsOf(runs)) attention.attend(attention.append(round));
  return attention.outputs();
}
