// Saved states in RAM, found by the tokens that led to them. The least recently used make room for new ones.
import type { Snapshot } from '../../gpu-worker/models/k3/sequence-state.js';
import { stateBytes, type StateShape } from '../../gpu-worker/models/k3/state-shape.js';
import { pagedViews } from '../../gpu-worker/models/k3/paged-memory.js';
import { sum } from '../../support/units.js';
import type { StateFolder } from './folder.js';
import { PageAllocator } from './page-allocator.js';
import { commonLength, longestPrefix } from './prefix.js';

export const MAX_SAVED_STATES = 64;

export interface SavedState {
  readonly ids: Uint32Array;
  readonly snapshot: Snapshot;
  /** How many restores and disk writes are reading its pages. It cannot be evicted until none is. */
  readers: number;
}

export class StateStore {
  readonly pool: PageAllocator;
  /** Least recently used first. */
  private readonly states = new Set<SavedState>();
  /** The states that hold pages: the published ones, and those that are only reserved. */
  private taken = 0;

  constructor(
    private readonly shape: StateShape,
    bytes: number,
    private readonly folder: StateFolder | undefined,
  ) {
    this.pool = new PageAllocator(bytes, stateBytes(shape, 1));
  }

  usage(): { count: number; bytes: number } {
    const pages = sum([...this.states].map(({ snapshot }) => snapshot.pages.length));
    return { count: this.states.size, bytes: pages * this.pool.pageBytes };
  }

  /** The most tokens that any saved state has in common with the start of `prompt`. */
  longestOverlap(prompt: readonly number[]): number {
    return Math.max(0, ...[...this.states].map(({ ids }) => commonLength(ids, prompt)));
  }

  /** Calls `restore` with the longest saved prefix of `prompt`, from RAM or disk, or with nothing. */
  async withLongestPrefix(prompt: readonly number[], restore: (from?: Snapshot) => Promise<void>): Promise<number> {
    await this.recall(prompt);
    const state = longestPrefix(this.states, prompt);
    if (!state) return restore().then(() => 0);
    this.states.delete(state);
    this.states.add(state);
    this.folder?.noteUse(state.ids);
    await this.reading(state, () => restore(state.snapshot));
    return state.ids.length;
  }

  /** Takes pages for the state after `prefix`, unless it is saved already or has no room. Then publish or discard it. */
  reserve(prefix: ArrayLike<number>): SavedState | undefined {
    const bytes = stateBytes(this.shape, prefix.length);
    if (prefix.length === 0 || !this.pool.couldEverHold(bytes) || this.holds(prefix)) return undefined;
    do {
      const pages = this.taken < MAX_SAVED_STATES ? this.pool.take(bytes) : undefined;
      if (!pages) continue;
      this.taken++;
      return { ids: Uint32Array.from(prefix), snapshot: { length: prefix.length, pages }, readers: 0 };
    } while (this.evictOne());
    return undefined;
  }

  publish(state: SavedState): void {
    // Requests in one pass may have reserved the same prefix.
    if (this.holds(state.ids)) {
      this.discard(state);
      return;
    }
    this.states.add(state);
    const { folder } = this;
    if (folder) void this.reading(state, () => folder.save(state.ids, this.views(state)));
  }

  discard(state: SavedState): void {
    this.states.delete(state);
    this.taken--;
    this.pool.giveBack(state.snapshot.pages);
  }

  async close(): Promise<void> {
    await this.folder?.flush();
    this.pool.close();
  }

  /** Brings the folder's best prefix into RAM, if it is longer than any there. A damaged file gives way to the next. */
  private async recall(prompt: readonly number[]): Promise<void> {
    const inRam = longestPrefix(this.states, prompt)?.ids.length ?? 0;
    const file = this.folder && longestPrefix(this.folder.files(), prompt);
    const state = file && file.ids.length > inRam ? this.reserve(file.ids) : undefined;
    if (!file || !state) return;
    if (await this.folder.load(file, this.views(state))) return void this.states.add(state);
    this.discard(state);
    await this.recall(prompt);
  }

  private holds(prefix: ArrayLike<number>): boolean {
    return [...this.states].some(({ ids }) => ids.length === prefix.length && commonLength(ids, prefix) === ids.length);
  }

  private evictOne(): boolean {
    const oldest = [...this.states].find(({ readers }) => readers === 0);
    if (oldest) this.discard(oldest);
    return oldest !== undefined;
  }

  private async reading(state: SavedState, read: () => Promise<void>): Promise<void> {
    state.readers++;
    await read().finally(() => state.readers--);
  }

  private views({ snapshot }: SavedState): Uint8Array[] {
    return Array.from(
      pagedViews(this.pool, snapshot.pages, 0, stateBytes(this.shape, snapshot.length)),
      ([view]) => view,
    );
  }
}
