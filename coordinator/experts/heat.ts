// Estimates how likely each expert is to be chosen next, from its use over three spans of time.
import { expertIndex, type ExpertGeometry } from '../../model/expert-geometry.js';

/**
 * Half-lives in rows: the last few tokens, the present topic, and the user's habits. The last is kept across runs.
 * The longer spans are smoothed as if `priorRows` more rows had used no expert, so that a few rows are not a trend.
 */
const SPANS = [
  { halfLife: 1, weight: 0.2, priorRows: 0 },
  { halfLife: 48, weight: 0.48, priorRows: 16 },
  { halfLife: 8192, weight: 0.32, priorRows: 16 },
];

/** A wide pass counts as its last rows only, so that one long prompt cannot erase what decoding has shown. */
const COUNTED_ROWS = 64;

/** One sequence's rows in a pass. */
export interface RowRange {
  readonly firstRow: number;
  readonly rows: number;
}

export class Heat {
  observations = 0;
  private readonly counts: Float32Array[];

  constructor(
    private readonly geometry: ExpertGeometry,
    habits: Float32Array | undefined,
  ) {
    const fresh = (): Float32Array => new Float32Array(geometry.layers * geometry.expertsPerLayer);
    this.counts = [fresh(), fresh(), habits ?? fresh()];
  }

  /** The longest span's counts, which the heat profile saves. */
  get habits(): Float32Array {
    return this.counts[SPANS.length - 1];
  }

  /** Counts a pass's routes, `perToken` ids a row, and returns the layer's estimates. */
  observe(layer: number, ids: Int32Array, live: readonly RowRange[]): Float32Array {
    const { expertsPerLayer, perToken } = this.geometry;
    const first = expertIndex(this.geometry, layer, 0);
    const elapsed = Math.min(COUNTED_ROWS, Math.max(...live.map(({ rows }) => rows)));
    this.observations++;
    const estimates = new Float32Array(expertsPerLayer);
    for (const [span, { halfLife, weight, priorRows }] of SPANS.entries()) {
      const counts = this.counts[span].subarray(first, first + expertsPerLayer);
      const decay = 0.5 ** (elapsed / halfLife);
      let total = priorRows * perToken;
      for (let expert = 0; expert < expertsPerLayer; expert++) total += counts[expert] *= decay;
      for (const { firstRow, rows } of live) {
        for (let age = 0; age < Math.min(rows, elapsed); age++) {
          const worth = 0.5 ** (age / halfLife);
          const end = (firstRow + rows - age) * perToken;
          for (let choice = end - perToken; choice < end; choice++) counts[ids[choice]] += worth;
          total += perToken * worth;
        }
      }
      const scale = (weight * perToken) / total;
      for (let expert = 0; expert < expertsPerLayer; expert++) estimates[expert] += scale * counts[expert];
    }
    return estimates;
  }
}
