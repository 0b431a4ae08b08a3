// The hooks through which a drafter, such as DSpark, reads K3's hidden states during a pass.
import type { Tensor } from '../../backend/backend.js';
import type { Operations } from '../../backend/operations.js';
import { sliceRows } from '../../backend/tensor.js';
import type { Chunk } from './rows.js';

/** The part of such a drafter that must be on the device of each layer that it reads. */
export interface HiddenStateObserver {
  /** Called after every layer with its running sum. `features` is [rows, 1, hidden], zero at the start of a pass. */
  observe(ops: Operations, layer: number, running: Tensor, features: Tensor): void;
}

/**
 * A drafter that keeps cache entries for every position that K3 consumes. They live in the sequence's state, after
 * K3's own, so they are truncated, saved and restored with it.
 */
export interface HiddenStateDrafter {
  /** Floats per position, for each of its caches. */
  readonly cacheWidths: readonly number[];
  /** Fills `entries`, one per cache, for the rows that stand from `position` on. May change `features`. */
  append(ops: Operations, features: Tensor, position: number, entries: readonly Tensor[]): void;
}

/** Adds a chunk's rows to the drafter's caches in their sequences. `features` has all the pass's rows. */
export function appendEntries(ops: Operations, drafter: HiddenStateDrafter, features: Tensor, chunk: Chunk): void {
  for (const { segment, row, rows, position } of chunk.runs) {
    const caches = segment.state.lastCaches(drafter.cacheWidths.length, position + rows);
    const entries = caches.map((cache) => sliceRows(cache, position, rows));
    ops.arena.scoped(() => drafter.append(ops, sliceRows(features, chunk.firstRow + row, rows), position, entries));
  }
}
