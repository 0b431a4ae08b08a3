// Takes in what a pass gave one sequence: its new tokens, the counters, and its state on the device.
import type { SampledToken } from '../gpu-worker/sampling/sample.js';
import type { Pipeline } from './pipeline.js';
import { failOnBadLogits } from './recovery.js';
import type { Snapshots } from './saved-state/snapshots.js';
import type { ScheduledRows } from './scheduler.js';
import type { Sequence } from './sequence.js';
import type { EngineCounters } from './status.js';

export interface CommitSetting {
  readonly pipeline: Pipeline;
  readonly snapshots: Snapshots;
  readonly counters: EngineCounters;
}

/**
 * The prefix whose state may be wanted after the device has moved past it: what has been done of a long prompt, in case
 * its next pass is cut off, or the answer before what may be a stop string.
 */
function fallbackLength({ ids, consumed, withheld, isDecoding }: Sequence): number | undefined {
  if (!isDecoding) return consumed;
  return withheld > 0 ? ids.length - withheld : undefined;
}

/** Brings the device's state from `length` tokens up to the sequence's, keeping the fallback if that lies on the way. */
async function settleState({ pipeline, snapshots }: CommitSetting, sequence: Sequence, length: number): Promise<void> {
  const fallback = fallbackLength(sequence);
  if (fallback === undefined) snapshots.dropFallback(sequence);
  else if (fallback >= length) {
    await pipeline.commitRows(sequence.id, fallback - length);
    await snapshots.keepFallback(sequence, (length = fallback));
  }
  await pipeline.commitRows(sequence.id, sequence.consumed - length);
  sequence.isStateWhole = true;
}

/** With no journal the state stays at `length` tokens, and the accepted drafts run again in the next pass. */
async function leaveState({ pipeline }: CommitSetting, sequence: Sequence, length: number): Promise<void> {
  await pipeline.commitRows(sequence.id, sequence.consumed - length);
  sequence.consumed = length;
  sequence.isStateWhole = true;
}

/** Returns false, having failed the sequence, if a score is not finite. */
async function takeScores(pipeline: Pipeline, sequence: Sequence): Promise<boolean> {
  const scores = await pipeline.scoresOf(sequence.id);
  const areFinite = scores.every(({ logprob }) => Number.isFinite(logprob));
  if (areFinite) sequence.scoring?.take(scores);
  else failOnBadLogits(sequence, pipeline);
  return areFinite;
}

/** `tokens` is undefined for a sequence that left during the pass, and empty if its logits were not finite. */
export async function commit(
  setting: CommitSetting,
  { sequence, ids, drafts, isDecoding, isSpeculative }: ScheduledRows,
  tokens: readonly SampledToken[] | undefined,
): Promise<void> {
  const { pipeline, snapshots, counters } = setting;
  snapshots.settleReserved(sequence, Boolean(tokens?.length));
  if (tokens?.length === 0) failOnBadLogits(sequence, pipeline);
  // A caller that has just left will never see these tokens, and may come back for the state without them.
  if (!tokens?.length || (isSpeculative && sequence.isOver)) return;

  if (sequence.scoring && !isDecoding && !(await takeScores(pipeline, sequence))) return;
  const lengthOnDevice = sequence.consumed + (isSpeculative ? 0 : ids.length - drafts);
  const emitted = sequence.advance(ids.length - drafts, tokens);
  sequence.isStateWhole = false;
  counters.generatedTokens += emitted;
  if (isDecoding) {
    const accepted = Math.min(emitted, tokens.length - 1);
    for (const totals of [sequence.stats, counters]) {
      totals.draftsProposed += drafts;
      totals.draftsAccepted += accepted;
    }
    pipeline.drafting?.report(sequence, drafts, accepted);
  } else counters.prefilledTokens += ids.length;
  await (drafts > 0 && !isSpeculative ? leaveState : settleState)(setting, sequence, lengthOnDevice);
}
