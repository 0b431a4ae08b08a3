// Joins the uploads of an expert's pieces. A packed expert lands in about seven, and each copy leaves the link idle for
// some microseconds, which is more than the few spare pages between two pieces take.

export interface SlabCopy {
  /** A device slot. `to` is an offset in its buffer. */
  readonly target: number;
  readonly to: number;
  readonly slab: number;
  readonly from: number;
  bytes: number;
}

/** `copies` are of one expert's neighbouring pieces, in order. Those that lie alike at both ends become one. */
export function joinCopies(copies: readonly SlabCopy[]): SlabCopy[] {
  const joined: SlabCopy[] = [];
  for (const copy of copies) {
    const last = joined.at(-1);
    const liesAlike =
      last?.target === copy.target && last.slab === copy.slab && copy.to - last.to === copy.from - last.from;
    if (liesAlike) last.bytes = copy.from + copy.bytes - last.from;
    else joined.push({ ...copy });
  }
  return joined;
}
