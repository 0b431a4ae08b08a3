// The hooks through which a drafter, such as DSpark, reads K3's hidden states during a pass.
import type { Tensor } from '../../backend/backend.js';
import type { Operations } from '../../backend/operations.js';

/**
 * A drafter that keeps cache entries for every position that K3 consumes. They live in the sequence's state, after
 * K3's own, so they are truncated, saved and restored with it.
 */
export interface HiddenStateDrafter {
  /** Floats per position, for each of its caches. */
  readonly cacheWidths: readonly number[];
  /** Called after every layer with its running sum. `features` is [rows, 1, hidden], zero at the start of a pass. */
  observe(ops: Operations, layer: number, running: Tensor, features: Tensor): void;
  /** Fills `entries`, one per cache, for the rows that stand from `position` on. May change `features`. */
  append(ops: Operations, features: Tensor, position: number, entries: readonly Tensor[]): void;
}
