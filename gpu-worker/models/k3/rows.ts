// How a pass's rows divide among sequences, and into chunks that bound its temporary memory.
import type { Tensor } from '../../backend/backend.js';
import { sliceRows } from '../../backend/tensor.js';
import type { GivenEmbeddings } from '../vision/given-embeddings.js';
import type { SequenceState, Snapshot } from './sequence-state.js';

/** Asks for the log-probability of a given token after each row. */
export interface ScoringOrder {
  /** The token to score after each row. */
  readonly targets: readonly number[];
  /** How many of the likeliest tokens to report too. */
  readonly top: number;
  /** The rows at which a document begins, ascending. The sequence's state is cleared before each. */
  readonly documentStarts: readonly number[];
}

/** One sequence's rows in a pass, as the coordinator describes them. */
export interface SegmentOrder {
  readonly sequence: number;
  readonly ids: readonly number[];
  /** How many of the last `ids` are drafts. */
  readonly drafts: number;
  /**
   * Whether the state stays as it was until `commit`, which replays rows from a journal. If not, drafts leave no trace in
   * the recurrent state, and those that `commit` accepts must begin the sequence's next order.
   */
  readonly isSpeculative: boolean;
  /** States to save on the way, shortest first. */
  readonly snapshots: readonly Snapshot[];
  readonly scoring?: ScoringOrder;
  /** These replace the embeddings of the ids at their positions. */
  readonly embeddings?: readonly GivenEmbeddings[];
}

/** Rows at consecutive positions of one sequence: all of an order, one document of it, or its drafts. */
export interface Segment extends SegmentOrder {
  readonly state: SequenceState;
  readonly firstRow: number;
  /** The position of its first row. */
  readonly start: number;
  /** Whether it is the last of its order. Only that one's logits are sampled from. */
  readonly isLast: boolean;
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

/** Consecutive rows of a pass. */
export interface Rows {
  readonly firstRow: number;
  readonly rows: number;
}

export interface Chunk extends Rows {
  rows: number;
  readonly runs: Run[];
}

export const rowsOf = (tensor: Tensor, { firstRow, rows }: Rows): Tensor => sliceRows(tensor, firstRow, rows);

function withDraftsApart(whole: Segment): Segment[] {
  const { ids, drafts, firstRow, start } = whole;
  const rows = ids.length - drafts;
  return [
    { ...whole, ids: ids.slice(0, rows), drafts: 0, isLast: false },
    { ...whole, ids: ids.slice(rows), isSpeculative: true, firstRow: firstRow + rows, start: start + rows },
  ];
}

/** The segments of an order whose rows begin at the pass's `firstRow`. */
export function segmentsOf(order: SegmentOrder, state: SequenceState, firstRow: number): Segment[] {
  const { ids, scoring } = order;
  const whole = { ...order, state, firstRow, start: state.length - state.lag, isLast: true };
  if (order.drafts > 0 && !order.isSpeculative) return withDraftsApart(whole);
  if (!scoring) return [whole];
  const goesOn = scoring.documentStarts[0] !== 0;
  const starts = [...(goesOn ? [0] : []), ...scoring.documentStarts];
  return starts.map((row, index) => ({
    ...order,
    ids: ids.slice(row, starts.at(index + 1)),
    state,
    firstRow: firstRow + row,
    start: goesOn && index === 0 ? state.length : 0,
    isLast: index === starts.length - 1,
  }));
}

/** Runs end at snapshots, and a segment's speculative rows stay in one run. A dropped segment leaves a gap between chunks. */
export function divideRows(segments: readonly Segment[], chunkRows: number): Chunk[] {
  const chunks: Chunk[] = [];
  for (const segment of segments) {
    for (let done = 0; done < segment.ids.length;) {
      const position = segment.start + done;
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
