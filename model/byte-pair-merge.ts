// Byte-pair merging in O(n log n), for the long pieces on which tiktoken's own merge takes quadratic time.

/** A heap entry is a pair's rank times this, plus its offset, so the least is the lowest rank and then the leftmost. */
const OFFSETS = 2 ** 24;
const NO_PAIR = -1;

class MinHeap {
  readonly #entries: number[] = [];

  push(entry: number): void {
    const entries = this.#entries;
    let at = entries.length;
    for (let parent; at > 0 && entries[(parent = (at - 1) >> 1)] > entry; at = parent) entries[at] = entries[parent];
    entries[at] = entry;
  }

  pop(): number | undefined {
    const entries = this.#entries;
    const last = entries.pop();
    if (last === undefined || entries.length === 0) return last;
    const least = entries[0];
    let at = 0;
    for (let child = 1; child < entries.length; at = child, child = 2 * at + 1) {
      if (child + 1 < entries.length && entries[child + 1] < entries[child]) child++;
      if (entries[child] >= last) break;
      entries[at] = entries[child];
    }
    entries[at] = last;
    return least;
  }
}

/** `piece` and the keys of `ranks` hold one byte in each character. Every single byte has a rank. */
export function mergeBytePairs(piece: string, ranks: ReadonlyMap<string, number>): number[] {
  const whole = ranks.get(piece);
  if (whole !== undefined) return [whole];
  // The parts form a linked list of their offsets. `pairRanks` has the rank of each part joined with the next.
  const next = Int32Array.from({ length: piece.length }, (_, offset) => offset + 1);
  const previous = next.map((offset) => offset - 2);
  const pairRanks = new Int32Array(piece.length);
  const heap = new MinHeap();
  function rankPair(offset: number): void {
    const rank = next[offset] < piece.length ? ranks.get(piece.slice(offset, next[next[offset]])) : undefined;
    pairRanks[offset] = rank ?? NO_PAIR;
    if (rank !== undefined) heap.push(rank * OFFSETS + offset);
  }

  for (const offset of next.keys()) rankPair(offset);
  for (let entry; (entry = heap.pop()) !== undefined;) {
    const offset = entry % OFFSETS;
    // An entry is stale if one of its two parts has been merged since.
    if (pairRanks[offset] !== Math.floor(entry / OFFSETS)) continue;
    pairRanks[next[offset]] = NO_PAIR;
    next[offset] = next[next[offset]];
    if (next[offset] < piece.length) previous[next[offset]] = offset;
    rankPair(offset);
    if (offset > 0) rankPair(previous[offset]);
  }

  const ids: number[] = [];
  for (let offset = 0; offset < piece.length; offset = next[offset])
    ids.push(ranks.get(piece.slice(offset, next[offset])) ?? 0);
  return ids;
}
