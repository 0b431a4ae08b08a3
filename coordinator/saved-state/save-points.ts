// Chooses the prefixes of a prompt whose states are saved.
import type { Sequence } from '../sequence.js';

/**
 * The few prefixes of a prompt worth saving, ascending: the system prompt (for other conversations), the message
 * before the last (for an edit), the last (for a regeneration), and where this prompt parts from the saved one that
 * it shares `overlap` tokens with. Without messages, all but the last token, which a repeat must run again. The first
 * `restored` tokens came from a saved state, so no point lies within them.
 */
export function chooseSavePoints({ request, promptLength }: Sequence, restored: number, overlap: number): number[] {
  const boundaries = request.boundaries?.filter((length) => length < promptLength) ?? [];
  const points =
    boundaries.length > 0
      ? [boundaries[0], ...boundaries.slice(-2), boundaries.findLast((length) => length <= overlap) ?? 0]
      : [promptLength - 1, overlap >= MIN_SHARED_TOKENS ? overlap : 0];
  return [...new Set(points)].filter((length) => length > restored && length < promptLength).sort((a, b) => a - b);
}

/** Unrelated texts often begin alike for a few tokens. */
export const MIN_SHARED_TOKENS = 16;
