// Drafts from the context itself: what followed the longest earlier occurrence of the latest tokens.
import { NO_PROPOSAL, type Proposal } from '../../gpu-worker/models/drafters/proposal.js';
import type { Drafter } from './types.js';

const MAX_MATCH = 32;

/** A first guess between what prose and code give, which calibration corrects. */
const confidenceAfter = (matched: number): number => matched / (matched + 5);

/** Among matches of one length, the latest. A scan needs no index, and takes milliseconds at a million tokens. */
function longestMatch(ids: readonly number[]): { next: number; length: number } {
  const last = ids.length - 1;
  let best = { next: 0, length: 0 };
  for (let end = last - 1; end >= best.length && best.length < MAX_MATCH; end--) {
    let length = 0;
    while (length <= end && length < MAX_MATCH && ids[end - length] === ids[last - length]) length++;
    if (length > best.length) best = { next: end + 1, length };
  }
  return best;
}

export function lookUp(history: readonly number[], drafts: number): Proposal {
  const { next, length } = longestMatch(history);
  if (length === 0) return NO_PROPOSAL;
  // A match that runs into the present is a cycle, and goes round again.
  const ids = Array.from({ length: drafts }, (_, at) => history[next + (at % (history.length - next))]);
  return { ids, confidences: ids.map((_, at) => confidenceAfter(length + at)) };
}

export const NGRAM_DRAFTER: Drafter = {
  name: 'n-gram lookup',
  isCostly: false,
  propose: ({ ids }, _, { drafts }) => lookUp(ids, drafts),
};
