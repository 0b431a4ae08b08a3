// Takes the paged sequences of one pass through the device, a KDA layer at a time. When a layer's attention is queued,
// its records go back to RAM and the next layer's come up, on the transfer stream, while the experts are being read.
import type { Arena } from '../../backend/arena.js';
import { Stream, type Backend, type Tensor } from '../../backend/backend.js';
import { drain } from '../../backend/device.js';
import { recordBytes, type PagedState } from './paged-state.js';

/** What a pass does to a paged sequence: it advances the state, or writes that many rows of the journal, or neither. */
export interface Visit {
  readonly state: PagedState;
  readonly advances: boolean;
  readonly journalRows: number;
}

/** Advances a KDA layer's state over rows of its journal. */
export type Replay = (kdaIndex: number, memory: Tensor, inputs: Tensor) => void;

export class StatePager {
  private readonly records: readonly Tensor[];
  /** The mark of the transfer stream at which the records have last been exchanged. */
  private exchanged = 0;

  /** Takes room for one record of each sequence from `arena`, and starts to upload the first layer's. */
  constructor(
    private readonly backend: Backend,
    arena: Arena,
    private readonly visits: readonly Visit[],
    private readonly replay: Replay,
  ) {
    this.records = visits.map(({ state }) => (state.onDevice = arena.take(1, recordBytes(state.shape) / 4)));
    this.exchange(undefined, 0);
  }

  /** Brings a sequence's state in RAM up to date, outside a pass. */
  static settle(backend: Backend, arena: Arena, state: PagedState, replay: Replay): void {
    if (!state.isUpToDate) {
      const pager = new StatePager(backend, arena, [{ state, advances: false, journalRows: 0 }], replay);
      for (let kdaIndex = 0; kdaIndex < state.shape.kdaLayers; kdaIndex++) pager.visit(kdaIndex, () => undefined);
    }
    drain(backend, Stream.transfer);
  }

  /** Runs `work` with that layer's states on the device. The layers must come in order. */
  visit(kdaIndex: number, work: () => void): void {
    this.backend.holdUntil(Stream.compute, this.exchanged);
    for (const { state } of this.visits) {
      const { from, to } = state.unreplayed[kdaIndex];
      if (to > from) this.replay(kdaIndex, state.memory(), state.journal(from, to - from));
    }
    work();
    const isLast = kdaIndex + 1 === this.visits[0].state.shape.kdaLayers;
    this.exchange(kdaIndex, isLast ? undefined : kdaIndex + 1);
    // After the pass, the records' room in the arena goes to other work.
    if (isLast) this.backend.holdUntil(Stream.compute, this.exchanged);
  }

  private exchange(leaving: number | undefined, coming: number | undefined): void {
    const { backend } = this;
    backend.holdUntil(Stream.transfer, backend.mark(Stream.compute));
    for (const [at, visit] of this.visits.entries()) {
      if (leaving !== undefined) this.download(visit, this.records[at], leaving);
      if (coming !== undefined) this.upload(visit.state, this.records[at], coming);
    }
    this.exchanged = backend.mark(Stream.transfer);
  }

  private upload({ host, shape, unreplayed }: PagedState, record: Tensor, kdaIndex: number): void {
    const bytes = 4 * (shape.kdaFloats + unreplayed[kdaIndex].to * shape.inputFloats);
    const from = kdaIndex * recordBytes(shape);
    this.backend.copyBytes(Stream.transfer, record.buffer, record.offset, host.handle, from, bytes);
  }

  /** Copies only what has changed. */
  private download({ state, advances, journalRows }: Visit, record: Tensor, kdaIndex: number): void {
    const { host, shape } = state;
    const unreplayed = state.unreplayed[kdaIndex];
    const start = advances || unreplayed.to > unreplayed.from ? 0 : 4 * shape.kdaFloats;
    const bytes = 4 * (shape.kdaFloats + journalRows * shape.inputFloats) - start;
    const to = kdaIndex * recordBytes(shape) + start;
    if (bytes > 0)
      this.backend.copyBytes(Stream.transfer, host.handle, to, record.buffer, record.offset + start, bytes);
    // Outside a pass the journal stays, since more of its rows may yet be accepted.
    unreplayed.from = unreplayed.to = advances || journalRows > 0 ? 0 : unreplayed.to;
  }
}
