// The layers that a simulation reads: a trace's rows one at a time, as decoding meets them, or synthetic ones.
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import type { TraceLine } from '../planner/usage-trace.js';

export interface SimulatedLayer {
  readonly layer: number;
  readonly experts: readonly number[];
}

/** Lehmer's generator: the same numbers in (0, 1) for one seed, so that a report can be reproduced. */
export function randomNumbers(seed: number): () => number {
  const modulus = 2 ** 31 - 1;
  let state = (seed * 1_000_003) % modulus || 1;
  return () => (state = (state * 48_271) % modulus) / modulus;
}

export const traceLayers = (trace: readonly TraceLine[]): SimulatedLayer[] =>
  trace.flatMap(({ layer, rows }) => rows.map((row) => ({ layer, experts: [...new Set(row)] })));

/** Independent draws, of which `trust` follow the usage and the rest are uniform. */
export function syntheticLayers(
  { firstLayer, layers, expertsPerLayer, perToken }: ExpertGeometry,
  count: number,
  usage?: Float64Array,
  trust = 0.95,
): SimulatedLayer[] {
  const random = randomNumbers(1);
  return Array.from({ length: count }, (_, at) => {
    const row = at % layers;
    const counts = usage?.subarray(row * expertsPerLayer, (row + 1) * expertsPerLayer);
    const total = counts?.reduce((sum, reads) => sum + reads, 0) ?? 0;
    const experts = new Set<number>();
    while (experts.size < perToken) {
      let left = random() * total;
      const used = total > 0 && random() < trust ? (counts?.findIndex((reads) => (left -= reads) < 0) ?? -1) : -1;
      experts.add(used < 0 ? Math.floor(random() * expertsPerLayer) : used);
    }
    return { layer: firstLayer + row, experts: [...experts] };
  });
}
