// The part of K3 that one device has, when several divide the layers among them.
import type { K3Config } from '../../../model/types.js';

export interface Share {
  /** Ascending. */
  readonly layers: readonly number[];
  /** The first device also has the embedding, the head and the drafters, so every pass starts and ends there. */
  readonly isFirst: boolean;
}

/** Whether a pass goes to another device after this one's `layer`. */
export const handsOverAfter = ({ attention }: K3Config, { layers, isFirst }: Share, layer: number): boolean =>
  layer + 1 < attention.length ? !layers.includes(layer + 1) : !isFirst;
