// A device's share of K3: its weights, the sequences it remembers, and the memory of the pass in progress.
import type { K3Config } from '../../../model/types.js';
import { sum } from '../../../support/units.js';
import { Arena } from '../../backend/arena.js';
import type { Backend } from '../../backend/backend.js';
import { Operations } from '../../backend/operations.js';
import type { PagePool } from './paged-memory.js';
import type { HiddenStateDrafter, HiddenStateObserver } from './hidden-state-drafter.js';
import { workspaceBytes } from './footprint.js';
import { journalReplayer, replayJournal } from './kda.js';
import type { Layer } from './layer.js';
import { PagedState, recordBytes } from './paged-state.js';
import { Pass } from './pass.js';
import { segmentsOf, type SegmentOrder } from './rows.js';
import { SequenceState, type Paging } from './sequence-state.js';
import { StatePager, type Replay, type Visit } from './state-pager.js';
import { kdaInputFloats, stateShape, stateShare, type StateShape, type StateShare } from './state-shape.js';
import type { K3Weights } from './weights.js';

export interface ModelLimits {
  readonly context: number;
  readonly chunkRows: number;
  /** Open sequences beyond this many are paged. */
  readonly residentSequences: number;
  /** The most speculative rows of a paged sequence in a pass. */
  readonly journalRows: number;
  /** The arena that is held at all times. A wider pass has a larger one only while it runs. */
  readonly workspaceBytes: number;
}

export class K3Model {
  /** Must be set before the first sequence opens, since its caches are part of each sequence's state. */
  drafter: HiddenStateDrafter | undefined;
  observer: HiddenStateObserver | undefined;
  private readonly sequences = new Map<number, SequenceState>();
  private ops: Operations | undefined;

  constructor(
    readonly backend: Backend,
    readonly config: K3Config,
    readonly weights: K3Weights,
    private readonly limits: ModelLimits,
  ) {}

  /** Of a whole saved state. Only the first device knows of a drafter's caches. */
  stateShape(): StateShape {
    return stateShape(this.config, this.drafter?.cacheWidths);
  }

  openSequence(id: number, pool: PagePool): SequenceState {
    const { backend, config, weights, limits } = this;
    const share = stateShare(config, weights.share.layers, this.drafter?.cacheWidths);
    const isPaged = this.freePlaces() <= 0 && share.kdaLayers > 0;
    const state = new SequenceState(backend, share, limits.context, pool, isPaged ? this.newPaging(share) : undefined);
    this.sequences.set(id, state);
    return state;
  }

  sequence(id: number): SequenceState {
    const state = this.sequences.get(id);
    if (!state) throw new Error(`sequence ${id} is not open`);
    return state;
  }

  closeSequence(id: number): void {
    const closing = this.sequences.get(id);
    this.sequences.delete(id);
    closing?.free();
  }

  /**
   * Moves the latest paged states into the resident places that are free, as the memory plan counts on. This waits until
   * the next pass, since a new sequence can take such a place with no copy, and a paged one may be about to close.
   */
  fillResidentPlaces(): void {
    const latestFirst = [...this.sequences.values()].filter(({ paged }) => paged).reverse();
    for (const state of latestFirst.slice(0, Math.max(0, this.freePlaces()))) state.stopPaging();
  }

  beginPass(orders: readonly SegmentOrder[]): Pass {
    const { config, weights, drafter, observer } = this;
    let rows = 0;
    const segments = orders.flatMap((order) => {
      const state = this.sequence(order.sequence);
      const own = segmentsOf(order, state, rows);
      state.reserve(own.reduce((most, { start, ids }) => Math.max(most, start + ids.length), 0));
      state.isJournaled = order.isSpeculative;
      if (order.isSpeculative) state.openJournal(order.ids.length, kdaInputFloats(config));
      rows += order.ids.length;
      return own;
    });
    const { chunkRows } = this.limits;
    const outputRows = weights.share.isFirst ? sum(orders.map(({ drafts }) => drafts + 1)) : 0;
    const visits = orders.flatMap(({ sequence, ids, isSpeculative }): Visit[] => {
      const state = this.sequence(sequence).paged;
      return state ? [{ state, advances: !isSpeculative, journalRows: isSpeculative ? ids.length : 0 }] : [];
    });
    const pagerBytes = sum(visits.map(({ state }) => recordBytes(state.shape)));
    const ops = this.workspace(workspaceBytes(config, { rows, chunkRows, outputRows }) + pagerBytes);
    const pager = visits.length > 0 ? new StatePager(this.backend, ops.arena, visits, this.replayer(ops)) : undefined;
    return new Pass({ ops, config, weights, drafter, observer, chunkRows, pager, layerAt: this.layers(ops) }, segments);
  }

  /** Makes the next `rows` speculative rows of the last pass part of the sequence's state. No expert is read again. */
  commit(id: number, rows: number): void {
    const state = this.sequence(id);
    if (!state.isJournaled) state.lag += rows;
    else if (state.paged) state.paged.accept(rows);
    else {
      for (const [index, layer] of this.kdaLayers(this.workspace()).entries()) {
        replayJournal(layer, state.kdaMemory(index), state.journalOf(index, rows));
      }
    }
    state.length += rows;
  }

  /** An empty arena of the usual size, or of `bytes` if that is more. Ends the pass in progress. */
  workspace(bytes = 0): Operations {
    const size = Math.max(bytes, this.limits.workspaceBytes);
    if (this.ops?.arena.bytes !== size) {
      this.ops?.arena.free();
      this.ops = undefined; // In case the allocation fails.
      this.ops = new Operations(this.backend, new Arena(this.backend, size));
    }
    this.ops.arena.reset();
    return this.ops;
  }

  private freePlaces(): number {
    return this.limits.residentSequences - [...this.sequences.values()].filter(({ paged }) => !paged).length;
  }

  private newPaging({ kdaLayers, kdaFloats }: StateShare): Paging {
    const { backend, config, limits } = this;
    const record = { kdaLayers, kdaFloats, inputFloats: kdaInputFloats(config), journalRows: limits.journalRows };
    const state = new PagedState(backend, record);
    const settle = (): void => {
      const ops = this.workspace();
      StatePager.settle(backend, ops.arena, state, this.replayer(ops));
    };
    return { state, settle };
  }

  private replayer(ops: Operations): Replay {
    return journalReplayer(this.kdaLayers(ops));
  }

  private kdaLayers(ops: Operations): Layer[] {
    const { config, weights } = this;
    return weights.share.layers.filter((index) => config.attention[index] === 'kda').map(this.layers(ops));
  }

  private layers(ops: Operations): (index: number) => Layer {
    const { config, weights } = this;
    const counts = { kda: 0, mla: 0 };
    const stateIndexes = new Map(weights.share.layers.map((index) => [index, counts[config.attention[index]]++]));
    return (index) => ({ ops, config, core: weights.core(index), stateIndex: stateIndexes.get(index) ?? NaN });
  }
}
