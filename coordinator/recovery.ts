// Decides what becomes of the sequences when a pass goes wrong, and whether the next can do better.
import { readRows } from '../gpu-worker/weights/host-tensors.js';
import { EMBEDDING } from '../model/spine-tensors.js';
import type { Spine } from '../model/types.js';
import { messageOf, UserError } from '../support/errors.js';
import { DamagedPass } from './layer-schedule.js';
import type { Pipeline } from './pipeline.js';
import type { ScheduledRows } from './scheduler.js';
import type { Sequence } from './sequence.js';

/**
 * After a damaged expert the pass's sequences start over, because KDA's state cannot be rewound past a bad pass. Any
 * other error fails them. If the device was lost, or the error came between passes, all `running` sequences share that fate.
 */
export function recoverFromFailedPass(
  error: unknown,
  pass: readonly ScheduledRows[],
  running: readonly Sequence[],
  { isLoaded }: Pipeline,
): void {
  for (const sequence of isLoaded && pass.length > 0 ? pass.map((rows) => rows.sequence) : running) {
    if (error instanceof DamagedPass) sequence.pause();
    else sequence.fail(error);
  }
}

/** The cause may be a bad expert from an unverified holder, which must not stay cached for the next request. */
export function failOnBadLogits(sequence: Sequence, { experts }: Pipeline): void {
  experts.cache.clear();
  sequence.fail(new UserError('the model produced NaN or infinity; check its files with "deltafin doctor --deep"'));
}

/** Every pass reads the embedding table from its file, where no drive's health covers it. Says why it cannot, if so. */
export function embeddingProblem(spine: Spine): string | undefined {
  const table = spine.get(EMBEDDING);
  try {
    if (table) readRows(table, [table.shape[0] - 1]);
    return undefined;
  } catch (error) {
    return `the embedding table cannot be read: ${messageOf(error)}`;
  }
}
