// What the attention functions are given of the layer that they compute.
import type { K3Config } from '../../../model/types.js';
import type { Operations } from '../../backend/operations.js';
import type { LayerCore } from './core-weights.js';

/** The large matrices are not here: they may be streamed, so each step is handed its own. */
export interface Layer {
  readonly ops: Operations;
  readonly config: K3Config;
  readonly core: LayerCore;
  /** The layer's place among its device's layers with the same kind of attention. */
  readonly stateIndex: number;
}
