// Moves sequences' states between the device and the store: a sequence opens from its longest saved prefix, and is
// saved at a few points of its prompt and when it closes.
import type { Snapshot } from '../../gpu-worker/models/k3/sequence-state.js';
import type { SamplerOrder } from '../../gpu-worker/sampling/samplers.js';
import type { Pipeline } from '../pipeline.js';
import type { Sequence } from '../sequence.js';
import { chooseSavePoints } from './save-points.js';
import type { SavedState } from './store.js';

export class Snapshots {
  /** The prefix lengths of each sequence's prompt that are worth saving, ascending. */
  private readonly savePoints = new WeakMap<Sequence, readonly number[]>();
  /** The states that the pass in progress is filling. They are published only if it ends well. */
  private readonly reserved = new Map<Sequence, readonly SavedState[]>();
  /** For each sequence, an earlier state that is published only if the one it ends with proves of no use. */
  private readonly fallbacks = new Map<Sequence, SavedState>();

  /** With `shared`, it saves only the prefixes that other requests wait for, and the states of paused sequences. */
  constructor(
    private readonly pipeline: Pipeline,
    private readonly saves: 'all' | 'shared',
  ) {}

  /** Opens the sequence on the device, and returns how many of its tokens a saved state covered. */
  async openFromLongestPrefix(sequence: Sequence, sampler: SamplerOrder): Promise<number> {
    const { pipeline } = this;
    const { id, key, positions, scoring } = sequence;
    const open = (from?: Snapshot): Promise<void> => pipeline.openSequence(id, positions, sampler, from);
    // Scoring needs the logits of every position, which a saved state does not have.
    if (scoring) return open().then(() => 0);
    const restored = await pipeline.states.withLongestPrefix(key, open);
    if (this.saves === 'all')
      this.savePoints.set(sequence, chooseSavePoints(sequence, restored, pipeline.states.longestOverlap(key)));
    return restored;
  }

  /** Room for the save points that lie within the sequence's next `rows` rows, shortest first. */
  reserveAlong(sequence: Sequence, rows: number): Snapshot[] {
    const { key, consumed } = sequence;
    const states = (this.savePoints.get(sequence) ?? [sequence.sharedLength])
      .filter((length) => length > consumed && length <= consumed + rows)
      .flatMap((length) => this.pipeline.states.reserve(key.slice(0, length)) ?? []);
    this.reserved.set(sequence, states);
    return states.map(({ snapshot }) => snapshot);
  }

  settleReserved(sequence: Sequence, areFilled: boolean): void {
    for (const state of this.reserved.get(sequence) ?? []) {
      if (areFilled) this.pipeline.states.publish(state);
      else this.pipeline.states.discard(state);
    }
    this.reserved.delete(sequence);
  }

  discardReserved(): void {
    for (const sequence of this.reserved.keys()) this.settleReserved(sequence, false);
  }

  /** Copies the sequence's state, which now stands at `length` tokens, in place of its last fallback. */
  async keepFallback(sequence: Sequence, length: number): Promise<void> {
    this.dropFallback(sequence);
    const state = await this.copyFromDevice(sequence, length);
    if (state) this.fallbacks.set(sequence, state);
  }

  dropFallback(sequence: Sequence): void {
    const state = this.fallbacks.get(sequence);
    if (state) this.pipeline.states.discard(state);
    this.fallbacks.delete(sequence);
  }

  /**
   * Saves the state from which the next turn, the same request sent again, or this sequence after its pause goes on. That
   * is the fallback if a pass was cut short or a stop string has been consumed.
   */
  async saveOnClosing(sequence: Sequence): Promise<void> {
    const { isStateWhole, isFinished, withheld, consumed } = sequence;
    if (isStateWhole && !(isFinished && withheld > 0)) await this.keepFallback(sequence, consumed);
    const state = this.fallbacks.get(sequence);
    if (state) this.pipeline.states.publish(state);
    this.fallbacks.delete(sequence);
  }

  /** Never rejects: a state that is not saved costs only time. */
  private async copyFromDevice(
    { id, key, scoring, isPaused }: Sequence,
    length: number,
  ): Promise<SavedState | undefined> {
    const { pipeline } = this;
    const isWanted = !scoring && (this.saves === 'all' || isPaused);
    const state = pipeline.isLoaded && isWanted ? pipeline.states.reserve(key.slice(0, length)) : undefined;
    try {
      if (state) await pipeline.saveSequence(id, state.snapshot);
      return state;
    } catch {
      if (state) pipeline.states.discard(state);
      return undefined;
    }
  }
}
