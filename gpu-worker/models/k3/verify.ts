// Checks a segment's drafts against the tokens that K3 itself chooses.
import { choose, type SampledToken } from '../../sampling/sample.js';
import type { Segment } from './rows.js';

/** K3's tokens for a segment's last rows, up to and including the first that differs from the draft in its place. */
export function verify(
  { ids, drafts, rule, state }: Segment,
  logits: Float32Array,
  vocabulary: number,
): SampledToken[] {
  const certain = ids.length - drafts;
  const choices: SampledToken[] = [];
  for (let row = 0; row <= drafts; row++) {
    const choice = choose(
      logits.subarray(row * vocabulary, (row + 1) * vocabulary),
      rule,
      state.length + certain + row,
    );
    if (!choice) break;
    choices.push(choice);
    if (choice.id !== ids[certain + row]) break;
  }
  return choices;
}
