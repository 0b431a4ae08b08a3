// Tells apart the saved states of different models and backends.
import type { BackendChoice } from '../../gpu-worker/backend/device.js';
import type { StateShape } from '../../gpu-worker/models/k3/state-shape.js';

/** Names all that a state's bits depend on. Backends round differently, and resuming must give a fresh run's bits. */
export function stateOwner(
  identity: string,
  spine: string | undefined,
  { name, options }: BackendChoice,
  shape: StateShape,
): string {
  return [identity, spine ?? 'bf16', name, options.instructionSet, ...shape.cacheWidths].join(' ');
}
