import type { K3Config } from '../../../model/types.js';
import type { Operations } from '../../backend/operations.js';
import type { LayerCore } from './weights.js';

/** All that one layer's arithmetic needs besides its stage's matrices. */
export interface Layer {
  readonly ops: Operations;
  readonly config: K3Config;
  readonly core: LayerCore;
  /** Its place among the layers with the same kind of attention. */
  readonly stateIndex: number;
}
