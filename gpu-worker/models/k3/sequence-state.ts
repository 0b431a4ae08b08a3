// What a device remembers of one sequence, resident or paged, and copying it to and from its places in a saved state.
import { sum } from '../../../support/units.js';
import { Stream, type Backend, type Tensor } from '../../backend/backend.js';
import { pagedViews, type PagePool } from './paged-memory.js';
import { recordBytes, type PagedState } from './paged-state.js';
import { byteLength, matrix, sliceRows } from '../../backend/tensor.js';
import { cacheCapacity, type StateShare } from './state-shape.js';

/** Where the state after `length` positions is, or is to be put. */
export interface Snapshot {
  readonly length: number;
  readonly pages: readonly number[];
}

/** A card hands out memory in pieces of 2 MB, so caches up to this size in all share one buffer. */
const JOINT_CACHE_BYTES = 512 << 20;

/** A recurrent state that lies in RAM, and how to bring it up to date there. */
export interface Paging {
  readonly state: PagedState;
  settle(): void;
}

export class SequenceState {
  /** The positions that are committed. Cache entries beyond it mean nothing. */
  length = 0;
  /** How many of those the recurrent state has yet to take in: drafts that were accepted with no journal. */
  lag = 0;
  /** Whether the speculative rows of its last pass go into a journal. */
  isJournaled = false;
  /** [kdaLayers, 1, kdaFloats], unless the state is paged. */
  private kda: Tensor | undefined;
  private readonly caches: Tensor[] = [];
  private journal: Tensor | undefined;
  /** The position of the journal's first row. */
  private journalStart = 0;

  constructor(
    private readonly backend: Backend,
    private readonly shape: StateShare,
    private readonly context: number,
    private readonly pool: PagePool,
    private paging?: Paging,
  ) {
    if (!paging) backend.fill(this.residentKda(), 0);
  }

  get paged(): PagedState | undefined {
    return this.paging?.state;
  }

  /** For a paged state, `index` must be the layer that is on the device. */
  kdaMemory(index: number): Tensor {
    return this.paged?.memory() ?? sliceRows(this.residentKda(), index, 1);
  }

  /** Moves a paged state onto the device for good. Call it between passes, once the accepted rows are committed. */
  stopPaging(): void {
    const { paging, backend } = this;
    if (!paging) return;
    paging.settle();
    const { host, shape } = paging.state;
    for (let index = 0; index < shape.kdaLayers; index++) {
      const { buffer, offset } = sliceRows(this.residentKda(), index, 1);
      backend.copyBytes(Stream.compute, buffer, offset, host.handle, index * recordBytes(shape), 4 * shape.kdaFloats);
    }
    this.paging = undefined;
    host.free();
  }

  /** The first `positions` entries of a cache. */
  cache(index: number, positions: number): Tensor {
    return sliceRows(this.caches[index], 0, positions);
  }

  /** The last `count` caches, which are a drafter's. */
  lastCaches(count: number, positions: number): Tensor[] {
    return this.caches.slice(-count).map((cache) => sliceRows(cache, 0, positions));
  }

  /** Makes room in the caches. Large ones grow one at a time, so that growing needs little more than the result. */
  reserve(positions: number): void {
    const { backend, caches, shape } = this;
    if (caches.length === shape.cacheWidths.length && caches.every(({ rows }) => rows >= positions)) return;
    const capacity = cacheCapacity(positions, this.context);
    const sizes = shape.cacheWidths.map((width) => 4 * capacity * width);
    const isJoint = !backend.info().sharesHostMemory && sum(sizes) <= JOINT_CACHE_BYTES;
    const joint = isJoint ? backend.allocate(sum(sizes)) : undefined;
    for (const [index, width] of shape.cacheWidths.entries()) {
      const old = caches.at(index);
      const offset = sum(sizes.slice(0, index));
      caches[index] = joint === undefined ? this.allocate(capacity, width) : matrix(joint, offset, capacity, width);
      if (!old) continue;
      if (this.length > 0) backend.copy(this.cache(index, this.length), sliceRows(old, 0, this.length));
      if (!caches.some(({ buffer }) => buffer === old.buffer)) backend.free(old.buffer);
    }
  }

  /** Makes room for the KDA inputs of `rows` speculative rows, which are kept until the accepted ones are known. */
  openJournal(rows: number, inputFloats: number): void {
    if (this.paged) return;
    this.journalStart = this.length;
    const needed = rows * Math.max(1, this.shape.kdaLayers);
    if (this.journal && this.journal.rows >= needed) return;
    this.closeJournal();
    this.journal = this.allocate(needed, inputFloats);
  }

  closeJournal(): void {
    if (this.journal) this.backend.free(this.journal.buffer);
    this.journal = undefined;
  }

  /** The journal of one KDA layer, from the first row that is not committed yet. */
  journalOf(kdaIndex: number, rows: number): Tensor {
    if (this.paged) return this.paged.journal(0, rows);
    if (!this.journal) throw new Error('there are no speculative rows');
    const layerStart = (kdaIndex * this.journal.rows) / this.shape.kdaLayers;
    return sliceRows(this.journal, layerStart + this.length - this.journalStart, rows);
  }

  /** Call this when that KDA layer has consumed exactly the snapshot's positions. */
  saveKda(index: number, snapshot: Snapshot): void {
    this.transferKda('read', index, snapshot);
  }

  saveCaches(snapshot: Snapshot): void {
    this.transferCaches('read', snapshot);
  }

  save(snapshot: Snapshot): void {
    this.paging?.settle();
    if (this.paged) for (const [saved, held] of this.pagedKdaViews(this.paged, snapshot)) saved.set(held);
    else for (let index = 0; index < this.shape.kdaLayers; index++) this.saveKda(index, snapshot);
    this.saveCaches(snapshot);
  }

  restore(snapshot: Snapshot): void {
    this.reserve(snapshot.length);
    if (this.paged) for (const [saved, held] of this.pagedKdaViews(this.paged, snapshot)) held.set(saved);
    else for (let index = 0; index < this.shape.kdaLayers; index++) this.transferKda('write', index, snapshot);
    this.transferCaches('write', snapshot);
    this.length = snapshot.length;
  }

  free(): void {
    const buffers = [this.kda, ...this.caches, this.journal].flatMap((tensor) => tensor?.buffer ?? []);
    for (const buffer of new Set(buffers)) this.backend.free(buffer);
    this.paged?.host.free();
  }

  private residentKda(): Tensor {
    return (this.kda ??= this.allocate(Math.max(1, this.shape.kdaLayers), this.shape.kdaFloats));
  }

  /** Pairs each piece of a saved state's KDA part with the same bytes of a paged state. */
  private *pagedKdaViews(paged: PagedState, { pages }: Snapshot): Generator<[saved: Uint8Array, held: Uint8Array]> {
    for (let index = 0; index < this.shape.kdaLayers; index++) {
      const held = paged.hostMemory(index);
      for (const [saved, distance] of pagedViews(this.pool, pages, this.shape.savedKdaStart(index), held.length)) {
        yield [saved, held.subarray(distance, distance + saved.length)];
      }
    }
  }

  private allocate(rows: number, cols: number): Tensor {
    return matrix(this.backend.allocate(4 * rows * cols), 0, rows, cols);
  }

  private transferKda(direction: 'read' | 'write', index: number, { pages }: Snapshot): void {
    this.transfer(direction, this.kdaMemory(index), pages, this.shape.savedKdaStart(index));
  }

  private transferCaches(direction: 'read' | 'write', { length, pages }: Snapshot): void {
    for (const index of this.caches.keys()) {
      this.transfer(direction, this.cache(index, length), pages, this.shape.savedCacheStart(index, length));
    }
  }

  private transfer(direction: 'read' | 'write', tensor: Tensor, pages: readonly number[], start: number): void {
    for (const [view, distance] of pagedViews(this.pool, pages, start, byteLength(tensor))) {
      this.backend[direction](tensor.buffer, tensor.offset + distance, view);
    }
  }
}
