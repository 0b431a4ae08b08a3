// Embeddings that a prompt brings with it, such as an image's. They replace those of its ids at the same positions.

export interface GivenEmbeddings {
  /** The position of the first row. */
  readonly position: number;
  /** Whole rows, in shared memory. */
  readonly values: Float32Array;
}

/** Consecutive rows of one sequence, from `row` of a chunk and `position` of the sequence. */
interface Run {
  readonly segment: { readonly embeddings?: readonly GivenEmbeddings[] };
  readonly row: number;
  readonly rows: number;
  readonly position: number;
}

/** Writes the runs' given embeddings over a chunk's own, which are rows of `width` values. */
export function overlayEmbeddings(chunk: Float32Array, runs: readonly Run[], width: number): void {
  for (const { segment, row, rows, position } of runs) {
    for (const { position: start, values } of segment.embeddings ?? []) {
      const [from, to] = [Math.max(position, start), Math.min(position + rows, start + values.length / width)];
      if (from < to)
        chunk.set(values.subarray((from - start) * width, (to - start) * width), (row + from - position) * width);
    }
  }
}
