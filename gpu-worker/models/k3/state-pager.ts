// Takes the paged sequences of one pass through the device, a KDA layer at a time. While a layer's experts are being
// read, its records go back to RAM and the next layer's come up in their place.
//
// Hundreds of records would hold the link for a tenth of a second, in which the slabs would fill and the drives stop. So
// they move a few at a time, between the experts' uploads, and in both directions at once.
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

/** The accepted rows of one sequence's journal, and the state that they are to advance. */
export interface Journal {
  readonly memory: Tensor;
  readonly inputs: Tensor;
}

/** Advances the states of a KDA layer over their journals. */
export type Replay = (kdaIndex: number, journals: readonly Journal[]) => void;

/** The exchange is paced to end when this share of a layer's expert work is queued, so that it does not outlast the layer. */
const DONE_AT_SHARE = 0.8;
/** When an exchange has to be finished at once, this many records go down while the ones before them come up. */
const RECORDS_PER_STEP = 8;

export class StatePager {
  private readonly records: readonly Tensor[];
  /** The layer whose records are leaving the device, or -1. The next layer's are coming. */
  private leaving = -1;
  /** How many of the records have had their download queued, and how many their upload. */
  private downloaded: number;
  private uploaded = 0;
  /** The point after which the downloaded records may be overwritten. */
  private vacated: { readonly stream: Stream; readonly mark: number };
  private expertShare = 0;

  /** Takes room for one record of each sequence from `arena`, and starts to upload the first layer's. */
  constructor(
    private readonly backend: Backend,
    arena: Arena,
    private readonly visits: readonly Visit[],
    private readonly replay: Replay,
  ) {
    this.records = visits.map(({ state }) => (state.onDevice = arena.take(1, recordBytes(state.shape) / 4)));
    this.downloaded = visits.length;
    this.vacated = { stream: Stream.compute, mark: backend.mark(Stream.compute) };
    this.uploadIntoVacated();
  }

  /** Brings a sequence's state in RAM up to date, outside a pass. */
  static settle(backend: Backend, arena: Arena, state: PagedState, replay: Replay): void {
    if (!state.isUpToDate) {
      const pager = new StatePager(backend, arena, [{ state, advances: false, journalRows: 0 }], replay);
      for (let kdaIndex = 0; kdaIndex < state.shape.kdaLayers; kdaIndex++) pager.visit(kdaIndex, () => undefined);
    }
    drain(backend, Stream.compute);
  }

  /** Runs `work` with that layer's states on the device. The layers must come in order. */
  visit(kdaIndex: number, work: () => void): void {
    const { backend, visits } = this;
    while (this.uploaded < visits.length) this.step(this.downloaded + RECORDS_PER_STEP);
    backend.holdUntil(Stream.compute, backend.mark(Stream.transfer));
    const journals = visits.flatMap(({ state }) => {
      const { from, to } = state.unreplayed[kdaIndex];
      return to > from ? { memory: state.memory(), inputs: state.journal(from, to - from) } : [];
    });
    this.replay(kdaIndex, journals);
    work();
    backend.holdUntil(Stream.download, backend.mark(Stream.compute));
    this.leaving = kdaIndex;
    this.downloaded = this.uploaded = this.expertShare = 0;
    if (this.isLayerComing) return;
    // After the pass, the records' room in the arena goes to other work.
    this.downloadUpTo(visits.length);
    backend.holdUntil(Stream.compute, this.vacated.mark, Stream.download);
  }

  /** Call it when a further `share` of a layer's expert work has been queued. It moves about that share of the records. */
  advance(share: number): void {
    this.expertShare += share;
    this.step(Math.ceil((this.visits.length * this.expertShare) / DONE_AT_SHARE));
  }

  private get isLayerComing(): boolean {
    return this.leaving + 1 < this.visits[0].state.shape.kdaLayers;
  }

  /** Uploads lag one step behind downloads, so that the transfer stream seldom waits for their room. */
  private step(downloads: number): void {
    this.uploadIntoVacated();
    this.downloadUpTo(Math.min(downloads, this.visits.length));
  }

  private uploadIntoVacated(): void {
    if (this.uploaded === this.downloaded || !this.isLayerComing) return;
    this.backend.holdUntil(Stream.transfer, this.vacated.mark, this.vacated.stream);
    for (; this.uploaded < this.downloaded; this.uploaded++) {
      this.upload(this.visits[this.uploaded].state, this.records[this.uploaded], this.leaving + 1);
    }
  }

  private downloadUpTo(count: number): void {
    if (this.downloaded >= count) return;
    for (; this.downloaded < count; this.downloaded++) {
      this.download(this.visits[this.downloaded], this.records[this.downloaded], this.leaving);
    }
    this.vacated = { stream: Stream.download, mark: this.backend.mark(Stream.download) };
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
      this.backend.copyBytes(Stream.download, host.handle, to, record.buffer, record.offset + start, bytes);
    // Outside a pass the journal stays, since more of its rows may yet be accepted.
    unreplayed.from = unreplayed.to = advances || journalRows > 0 ? 0 : unreplayed.to;
  }
}
