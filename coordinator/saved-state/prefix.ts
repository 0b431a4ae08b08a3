// Compares lists of token ids by how they begin.
export function commonLength(a: ArrayLike<number>, b: ArrayLike<number>): number {
  const most = Math.min(a.length, b.length);
  let length = 0;
  while (length < most && a[length] === b[length]) length++;
  return length;
}

/** The entry with the longest `ids` that begin `prompt` and leave at least one token of it to run. */
export function longestPrefix<Entry extends { readonly ids: Uint32Array }>(
  entries: Iterable<Entry>,
  prompt: readonly number[],
): Entry | undefined {
  let best: Entry | undefined;
  for (const entry of entries) {
    const { length } = entry.ids;
    if (length < prompt.length && length > (best?.ids.length ?? 0) && commonLength(entry.ids, prompt) === length)
      best = entry;
  }
  return best;
}
