// Divides a chunk's runs into rounds, so that attention takes all the sequences of a round in one launch.
import type { Run } from './rows.js';

/**
 * Round n has each sequence's nth run, since a run needs the state that the one before it left. A sequence's runs lie
 * side by side. It has several where a state is saved or a new document begins.
 */
export function roundsOf(runs: readonly Run[]): (readonly Run[])[] {
  const rounds: Run[][] = [];
  let round = 0;
  for (const [at, run] of runs.entries()) {
    round = at > 0 && runs[at - 1].segment.state === run.segment.state ? round + 1 : 0;
    (rounds[round] ??= []).push(run);
  }
  return rounds;
}
