// How a pass's rows divide among sequences, and into chunks that bound its temporary memory.
import type { SequenceState, Snapshot } from './sequence-state.js';

/** A segment is one sequence's rows in a pass. This is how the coordinator describes it. */
export interface SegmentOrder {
  readonly sequence: number;
  readonly ids: readonly number[];
  /** How many of the last `ids` are drafts. */
  readonly drafts: number;
  /** Whether the state stays as it was until `commit`. It must be true if there are drafts. */
  readonly isSpeculative: boolean;
  /** States to save on the way, shortest first. */
  readonly snapshots: readonly Snapshot[];
}

export interface Segment extends SegmentOrder {
  readonly state: SequenceState;
  readonly firstRow: number;
}

/** Consecutive rows of one segment, within a chunk. */
export interface Run {
  readonly segment: Segment;
  /** The run's first row, counted from the chunk's first. */
  readonly row: number;
  readonly rows: number;
  readonly position: number;
  /** The state to save after this run. */
  readonly snapshot?: Snapshot;
}

export interface Chunk {
  readonly firstRow: number;
  rows: number;
  readonly runs: Run[];
}

/** Runs end at snapshots, and a segment's speculative rows stay in one run. A dropped segment leaves a gap between chunks. */
export function divideRows(segments: readonly Segment[], chunkRows: number): Chunk[] {
  const chunks: Chunk[] = [];
  for (const segment of segments) {
    for (let done = 0; done < segment.ids.length;) {
      const position = segment.state.length + done;
      const next = segment.snapshots.find(({ length }) => length > position);
      const wanted = Math.min(segment.ids.length - done, (next?.length ?? Infinity) - position);
      let chunk = chunks.at(-1);
      const least = segment.isSpeculative ? wanted : 1;
      if (!chunk || chunk.firstRow + chunk.rows !== segment.firstRow + done || chunk.rows + least > chunkRows) {
        chunk = { firstRow: segment.firstRow + done, rows: 0, runs: [] };
        chunks.push(chunk);
      }
      const rows = Math.min(wanted, chunkRows - chunk.rows);
      const snapshot = next?.length === position + rows ? next : undefined;
      chunk.runs.push({ segment, row: chunk.rows, rows, position, snapshot });
      chunk.rows += rows;
      done += rows;
    }
  }
  return chunks;
}
