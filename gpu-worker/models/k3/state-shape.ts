// The sizes of what a sequence remembers. A saved state is its KDA layers' memories, then each cache's entries.
import type { K3Config } from '../../../model/types.js';
import { sum } from '../../../support/units.js';
import { layerAttentionSizes } from './attention-sizes.js';

export interface StateShape {
  readonly kdaLayers: number;
  /** Per KDA layer: the recurrent state, then the convolution's last rows of q, k and v side by side. */
  readonly kdaFloats: number;
  /** Floats per position: one cache per MLA layer, then those of a hidden-state drafter. */
  readonly cacheWidths: readonly number[];
}

export function stateShape(config: K3Config, drafterCacheWidths: readonly number[] = []): StateShape {
  const { attention, kda } = config;
  const latents = layerAttentionSizes(config)
    .map(({ cacheWidth }) => cacheWidth)
    .filter((width) => width > 0);
  return {
    kdaLayers: attention.length - latents.length,
    kdaFloats: kda.heads * kda.headSize * (kda.headSize + 3 * (kda.convWidth - 1)),
    cacheWidths: [...latents, ...drafterCacheWidths],
  };
}

/** The part of a sequence's state that belongs to some of the layers, and where in a saved state it lies. */
export interface StateShare extends StateShape {
  /** In bytes. */
  savedKdaStart(index: number): number;
  savedCacheStart(index: number, positions: number): number;
}

/** A drafter's caches end a saved state, so only the share that has them needs to know of them. */
export function stateShare(
  config: K3Config,
  layers: readonly number[],
  drafterCacheWidths: readonly number[] = [],
): StateShare {
  const whole = stateShape(config, drafterCacheWidths);
  const placesOf = (kind: K3Config['attention'][number]): number[] =>
    [...config.attention.keys()]
      .filter((layer) => config.attention[layer] === kind)
      .flatMap((layer, place) => (layers.includes(layer) ? place : []));
  const kda = placesOf('kda');
  const caches = [
    ...placesOf('mla'),
    ...[...whole.cacheWidths.keys()].slice(config.attention.length - whole.kdaLayers),
  ];
  return {
    kdaLayers: kda.length,
    kdaFloats: whole.kdaFloats,
    cacheWidths: caches.map((place) => whole.cacheWidths[place]),
    savedKdaStart: (index) => 4 * kda[index] * whole.kdaFloats,
    savedCacheStart: (index, positions) =>
      stateBytes({ ...whole, cacheWidths: whole.cacheWidths.slice(0, caches[index]) }, positions),
  };
}

export const stateBytes = ({ kdaLayers, kdaFloats, cacheWidths }: StateShape, positions: number): number =>
  4 * (kdaLayers * kdaFloats + positions * sum(cacheWidths));

const LEAST_CAPACITY = 256;

/** The positions that caches get room for when they grow to hold `positions`. */
export const cacheCapacity = (positions: number, context: number): number =>
  Math.max(positions, Math.min(context, Math.max(LEAST_CAPACITY, Math.ceil(positions * 1.25))));

export { kdaInputFloats } from './attention-sizes.js';
