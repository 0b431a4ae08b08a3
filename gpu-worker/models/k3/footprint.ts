// How much device memory K3 takes, for the memory plan and for sizing a pass's arena.
import type { K3Config, Spine, TensorLocation } from '../../../model/types.js';
import { sum } from '../../../support/units.js';
import { TENSOR_ALIGNMENT } from '../../backend/arena.js';
import { weightBufferBytes } from '../../weights/buffers.js';
import { layerAttentionSizes } from './attention-sizes.js';
import { HEAD, LATENT_UP, tensorNamed, type LayerLayout } from './spine-layout.js';
import { stateShape } from './state-shape.js';

/** The most speculative rows that one sequence can have in a pass. A chunk always has room for them. */
export const MAX_SPECULATIVE_ROWS = 64;

const MAX_TENSORS_AT_ONCE = 64;

/** The entries of a row's depth mix: one for each finished residual block, and the running sum. */
export const depthEntries = ({ attention, blockSize }: K3Config): number => Math.ceil(attention.length / blockSize) + 1;

/** The bytes that a pass keeps for each of its rows, from its start to its end. */
export function passRowBytes(config: K3Config): number {
  const { hidden, moe } = config;
  return 4 * ((depthEntries(config) + 2) * hidden + (moe.perToken + 1) * moe.latent + 2 * moe.perToken);
}

/** The most temporary bytes that any step takes for each row of its chunk. */
export function chunkRowBytes(config: K3Config): number {
  const { hidden, moe, denseInner } = config;
  const steps = [
    ...layerAttentionSizes(config).map(({ rowFloats }) => rowFloats),
    2 * Math.max(denseInner, moe.sharedInner),
    moe.experts + 2 * moe.perToken,
  ];
  return 4 * (hidden + Math.max(...steps));
}

export interface PassSize {
  readonly rows: number;
  readonly chunkRows: number;
  /** Rows whose logits are computed. */
  readonly outputRows: number;
}

export function workspaceBytes(config: K3Config, { rows, chunkRows, outputRows }: PassSize): number {
  // Beside a chunk there is room for one layer's state, so that a paged one can be brought up to date between passes.
  const chunk = Math.min(rows, chunkRows) * chunkRowBytes(config) + 4 * stateShape(config).kdaFloats;
  const output = 4 * outputRows * (config.hidden + config.vocabulary);
  return rows * passRowBytes(config) + Math.max(chunk, output) + MAX_TENSORS_AT_ONCE * TENSOR_ALIGNMENT;
}

/** An int8 matrix's scales are kept as float32. */
const scaleBytes = (tensors: readonly TensorLocation[]): number =>
  sum(tensors.map(({ scales }) => 2 * (scales?.bytes ?? 0)));

/** A layer's router and vectors. The device of the layer before it has these too, for the look-ahead. */
export function routingBytes({ vectors, router }: LayerLayout): number {
  const routers = router ? [router] : [];
  return weightBufferBytes(routers) + scaleBytes(routers) + sum([...vectors.values()].map(({ bytes }) => 2 * bytes));
}

/** The part of a layer that is on its device under any plan. */
export function layerCoreBytes(layout: LayerLayout): number {
  const { attention, mlp } = layout;
  const keyFold = attention.get(LATENT_UP)?.bytes ?? 0;
  return keyFold + routingBytes(layout) + scaleBytes([...attention.values(), ...mlp.values()]);
}

/** The part of the spine that belongs to no layer and is on the first device. */
export function headBytes(spine: Spine): number {
  const outsideLayers = [...spine].flatMap(([name, tensor]) => (name.startsWith('model.layers.') ? [] : tensor));
  return weightBufferBytes([tensorNamed(spine, HEAD)]) + scaleBytes(outsideLayers);
}
