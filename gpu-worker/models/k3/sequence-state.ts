// What the device remembers of one sequence, and copying it to and from a saved state.
import { sum } from '../../../support/units.js';
import type { Backend, Tensor } from '../../backend/backend.js';
import { pagedViews, type PagePool } from './paged-memory.js';
import { byteLength, matrix, sliceRows } from '../../backend/tensor.js';
import { cacheCapacity, stateBytes, type StateShape } from './state-shape.js';

/** Where the state after `length` positions is, or is to be put. */
export interface Snapshot {
  readonly length: number;
  readonly pages: readonly number[];
}

export class SequenceState {
  /** The positions that are committed. Cache entries beyond it mean nothing. */
  length = 0;
  /** [kdaLayers, 1, kdaFloats] */
  private readonly kda: Tensor;
  private readonly caches: Tensor[] = [];
  private journal: Tensor | undefined;
  /** The position of the journal's first row. */
  private journalStart = 0;

  constructor(
    private readonly backend: Backend,
    private readonly shape: StateShape,
    private readonly context: number,
    private readonly pool: PagePool,
  ) {
    this.kda = this.allocate(Math.max(1, shape.kdaLayers), shape.kdaFloats);
    backend.fill(this.kda, 0);
  }

  kdaMemory(index: number): Tensor {
    return sliceRows(this.kda, index, 1);
  }

  /** The first `positions` entries of a cache. */
  cache(index: number, positions: number): Tensor {
    return sliceRows(this.caches[index], 0, positions);
  }

  /** The last `count` caches, which are a drafter's. */
  lastCaches(count: number, positions: number): Tensor[] {
    return this.caches.slice(-count).map((cache) => sliceRows(cache, 0, positions));
  }

  /** Makes room in the caches, one at a time, so that growing needs little more than the result. */
  reserve(positions: number): void {
    const capacity = cacheCapacity(positions, this.context);
    for (const [index, width] of this.shape.cacheWidths.entries()) {
      const old = this.caches.at(index);
      if (old && old.rows >= positions) continue;
      this.caches[index] = this.allocate(capacity, width);
      if (!old) continue;
      if (this.length > 0) this.backend.copy(this.cache(index, this.length), sliceRows(old, 0, this.length));
      this.backend.free(old.buffer);
    }
  }

  /** Makes room for the KDA inputs of `rows` speculative rows, which are kept until the accepted ones are known. */
  openJournal(rows: number, inputFloats: number): void {
    this.journalStart = this.length;
    const needed = rows * Math.max(1, this.shape.kdaLayers);
    if (this.journal && this.journal.rows >= needed) return;
    if (this.journal) this.backend.free(this.journal.buffer);
    this.journal = undefined;
    this.journal = this.allocate(needed, inputFloats);
  }

  /** The journal of one KDA layer, from the first row that is not committed yet. */
  journalOf(kdaIndex: number, rows: number): Tensor {
    if (!this.journal) throw new Error('there are no speculative rows');
    const layerStart = (kdaIndex * this.journal.rows) / this.shape.kdaLayers;
    return sliceRows(this.journal, layerStart + this.length - this.journalStart, rows);
  }

  /** Call this when that KDA layer has consumed exactly the snapshot's positions. */
  saveKda(index: number, { pages }: Snapshot): void {
    this.transfer('read', this.kdaMemory(index), pages, 4 * index * this.shape.kdaFloats);
  }

  saveCaches(snapshot: Snapshot): void {
    this.transferCaches('read', snapshot);
  }

  save(snapshot: Snapshot): void {
    for (let index = 0; index < this.shape.kdaLayers; index++) this.saveKda(index, snapshot);
    this.saveCaches(snapshot);
  }

  restore(snapshot: Snapshot): void {
    this.reserve(snapshot.length);
    this.transfer('write', sliceRows(this.kda, 0, this.shape.kdaLayers), snapshot.pages, 0);
    this.transferCaches('write', snapshot);
    this.length = snapshot.length;
  }

  free(): void {
    for (const tensor of [this.kda, ...this.caches, this.journal]) if (tensor) this.backend.free(tensor.buffer);
  }

  private allocate(rows: number, cols: number): Tensor {
    return matrix(this.backend.allocate(4 * rows * cols), 0, rows, cols);
  }

  private transferCaches(direction: 'read' | 'write', { length, pages }: Snapshot): void {
    for (const index of this.caches.keys()) {
      const start = stateBytes(this.shape, 0) + 4 * length * sum(this.shape.cacheWidths.slice(0, index));
      this.transfer(direction, this.cache(index, length), pages, start);
    }
  }

  private transfer(direction: 'read' | 'write', tensor: Tensor, pages: readonly number[], start: number): void {
    for (const [view, distance] of pagedViews(this.pool, pages, start, byteLength(tensor))) {
      this.backend[direction](tensor.buffer, tensor.offset + distance, view);
    }
  }
}
