// Finds the log-probabilities of given tokens from logits that stay on the device. Only a few floats a row come back,
// where the logits of one long pass would be gigabytes.
import type { Tensor } from '../backend/backend.js';
import type { Operations } from '../backend/operations.js';
import { sliceCols, sliceRows } from '../backend/tensor.js';
import type { TokenLogprobs } from './sample.js';

/** What `scoreRows` takes from the arena for each row: the target's logit, and `argmax`'s id, logit and softmax sum. */
export const SCORE_FLOATS = 4;

/** Below any logit. */
const STRUCK_OUT = -3e38;

const cell = (x: Tensor, row: number, col: number): Tensor => sliceCols(sliceRows(x, row, 1), col, 1);

/**
 * For each row of `logits`, the log-probability of its target and of its `top` likeliest tokens. The log-probability is
 * NaN if the row's logits were not finite. `logits` is overwritten.
 */
export function scoreRows(ops: Operations, logits: Tensor, targets: readonly number[], top: number): TokenLogprobs[] {
  const { backend, arena } = ops;
  const [ofTargets, peaks] = [arena.take(logits.rows, 1), arena.take(logits.rows, 3)];
  for (const [row, id] of targets.entries()) backend.copy(sliceRows(ofTargets, row, 1), cell(logits, row, id));
  backend.argmax(peaks, logits);
  const first = ops.download(peaks);
  const logprobOf = (row: number, logit: number): number => logit - first[3 * row + 1] - Math.log(first[3 * row + 2]);
  const scores = Array.from(ops.download(ofTargets), (logit, row) => ({
    logprob: logprobOf(row, logit),
    topIds: new Array<number>(),
    topLogprobs: new Array<number>(),
  }));

  // Each round takes every row's best token, and strikes it out for the next.
  for (let rank = 0, best = first; rank < top; rank++) {
    if (rank > 0) {
      for (const row of scores.keys()) backend.fill(cell(logits, row, best[3 * row]), STRUCK_OUT);
      backend.argmax(sliceCols(peaks, 0, 2), logits);
      best = ops.download(peaks);
    }
    for (const [row, { topIds, topLogprobs }] of scores.entries()) {
      topIds.push(best[3 * row]);
      topLogprobs.push(logprobOf(row, best[3 * row + 1]));
    }
  }
  return scores;
}
