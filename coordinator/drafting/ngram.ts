// Drafts by looking the latest tokens up, in the context or in the caller's prediction of the answer: the proposal is
// what followed their longest occurrence there.
import { NO_PROPOSAL, type Proposal } from '../../gpu-worker/models/drafters/proposal.js';
import type { Drafter } from './types.js';

export const MAX_MATCH = 32;

/** First guesses, which calibration corrects. The context's lies between what prose and code give. */
const CONFIDENCE_AFTER = {
  context: (matched: number): number => matched / (matched + 5),
  prediction: (matched: number): number => matched / (matched + 1),
};

/**
 * The longest end of `history` that occurs in `source` with a token after it, and where that token is. Among matches of
 * one length, the latest. A scan needs no index, and takes milliseconds at a million tokens.
 */
export function longestMatch(history: readonly number[], source: readonly number[]): { next: number; length: number } {
  const last = history.length - 1;
  let best = { next: 0, length: 0 };
  for (let end = source.length - 2; end >= best.length && best.length < MAX_MATCH; end--) {
    let length = 0;
    while (length <= Math.min(end, last) && length < MAX_MATCH && source[end - length] === history[last - length])
      length++;
    if (length > best.length) best = { next: end + 1, length };
  }
  return best;
}

export function lookUp(history: readonly number[], drafts: number): Proposal {
  const { next, length } = longestMatch(history, history);
  if (length === 0) return NO_PROPOSAL;
  // A match that runs into the present is a cycle, and goes round again.
  const ids = Array.from({ length: drafts }, (_, at) => history[next + (at % (history.length - next))]);
  return { ids, confidences: ids.map((_, at) => CONFIDENCE_AFTER.context(length + at)) };
}

function lookUpInPrediction(history: readonly number[], prediction: readonly number[], drafts: number): Proposal {
  const { next, length } = longestMatch(history, prediction);
  const ids = length === 0 ? [] : prediction.slice(next, next + drafts);
  return { ids, confidences: ids.map((_, at) => CONFIDENCE_AFTER.prediction(length + at)) };
}

export const LOOKUP_DRAFTERS: readonly Drafter[] = [
  { name: 'n-gram lookup', isCostly: false, widens: true, propose: ({ ids }, _, { drafts }) => lookUp(ids, drafts) },
  {
    name: 'the prediction',
    isCostly: false,
    widens: true,
    propose: ({ ids, request }, _, { drafts }) => lookUpInPrediction(ids, request?.predictedIds ?? [], drafts),
  },
];
