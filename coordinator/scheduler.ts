// Decides which sequences are open on the device, and which of their rows share the next pass. It does no I/O:
// engine-loop.ts carries its decisions out.
import type { GivenEmbeddings } from '../gpu-worker/models/vision/given-embeddings.js';
import { sum } from '../support/units.js';
import { MAX_DRAFTS, type WideDrafts } from './drafting/wide-drafts.js';
import { isRepeatable } from './request.js';
import type { Sequence } from './sequence.js';
import { SharedPrefixes } from './shared-prefixes.js';

export interface SchedulerLimits {
  /** The most sequences that are open at once. */
  readonly parallel: number;
  /** The most rows in one pass, beside open sequences of these lengths. */
  readonly passRowsFor: (lengths: readonly number[]) => number;
  /** The most positions of all open sequences together. It is enough for any one of them. */
  readonly contextPool: number;
  /** The drafts of each sequence that room is held for. */
  readonly maxDrafts: number;
  /** Drafts have journals while at most this many sequences are open. With more, accepted drafts run again. */
  readonly journaledSequences: number;
  /** Present if a sequence may have more, in borrowed room. */
  readonly wideDrafts?: WideDrafts;
  /** Whether the state of a sequence that is cut off is saved. */
  readonly savesCutOffs: boolean;
  /** Whether a sequence waits for another to prefill and save the prefix that they share. */
  readonly sharesPrefixes: boolean;
}

/** One sequence's rows in a pass. */
export interface ScheduledRows {
  readonly sequence: Sequence;
  /** The tokens that the device has yet to consume, then the drafts. */
  readonly ids: readonly number[];
  readonly drafts: number;
  readonly isDecoding: boolean;
  /** Whether the rows leave the sequence's state untouched until they are committed from a journal. */
  readonly isSpeculative: boolean;
  /** Those of the images among the rows. The engine loop adds them. */
  readonly embeddings?: readonly GivenEmbeddings[];
}

export const rowCount = (pass: readonly ScheduledRows[]): number => sum(pass.map(({ ids }) => ids.length));

/** A sequence is admitted only if each open one could then grow by this much, so that it is not paused again at once. */
const HEADROOM = 32;

const positionsOf = (sequences: readonly Sequence[], growth = 0): number =>
  sum(sequences.map(({ positions, room }) => positions + Math.max(0, Math.min(growth, room - 1))));

export class Scheduler {
  /** In order of arrival. */
  private waiting: Sequence[] = [];
  private open: Sequence[] = [];
  private readonly sharedPrefixes = new SharedPrefixes();

  constructor(private readonly limits: SchedulerLimits) {}

  get hasWork(): boolean {
    return this.waiting.length + this.open.length > 0;
  }

  get openCount(): number {
    return this.open.length;
  }

  add(sequence: Sequence): void {
    this.waiting.push(sequence);
  }

  all(): Sequence[] {
    return [...this.open, ...this.waiting];
  }

  /** The open sequences that want more passes. */
  running(): Sequence[] {
    return this.open.filter(({ isOver, isPaused }) => !isOver && !isPaused);
  }

  /**
   * The next sequence to open on the device, if there is room for it. It counts as open from now on. No sequence
   * overtakes an earlier one that waits for room, so a long prompt cannot be starved by short ones.
   */
  admitNext(): Sequence | undefined {
    const { parallel, contextPool, sharesPrefixes } = this.limits;
    this.waiting = this.waiting.filter(({ isOver }) => !isOver);
    // The next one may be a leaving sequence sent again, which needs the state that closing will save.
    if (this.open.length >= parallel || this.leaving().length > 0) return undefined;
    const next = this.waiting.find((each) => !sharesPrefixes || !this.sharedPrefixes.mustWait(each, this.open));
    if (!next || (this.open.length > 0 && positionsOf([...this.open, next], HEADROOM) > contextPool)) return undefined;
    this.waiting = this.waiting.filter((other) => other !== next);
    this.open.push(next);
    return next;
  }

  /** The most drafts that a decoding sequence may have in the next pass. They take positions from the pool too. */
  draftLimit({ room, ids, consumed }: Sequence): number {
    // A journal has no room for rows that run again, so one pass without drafts takes those in.
    if (this.hasJournals && ids.length - consumed > 1) return 0;
    const spare = this.limits.contextPool - positionsOf(this.open);
    return Math.min(this.widestDrafts(), room - 1, Math.floor(spare / this.open.length));
  }

  /** Decoding sequences come first, each with its drafts. Prompts share the rows that are left, in order of arrival. */
  schedule(drafts: ReadonlyMap<Sequence, readonly number[]>): ScheduledRows[] {
    const running = this.running();
    const pass = running
      .filter(({ isDecoding }) => isDecoding)
      .map((sequence) => this.rowsOf(sequence, sequence.ids.length - sequence.consumed, drafts.get(sequence) ?? []));
    const lengths = this.open.map((sequence) => positionsOf([sequence]) + (drafts.get(sequence)?.length ?? 0));
    const hasPrompts = pass.length < running.length;
    let room = hasPrompts ? this.limits.passRowsFor(lengths) - rowCount(pass) : 0;
    for (const sequence of running.filter(({ isDecoding }) => !isDecoding)) {
      const rows = Math.min(room, sequence.prefill.length - sequence.consumed);
      if (rows > 0) pass.push(this.rowsOf(sequence, rows, []));
      room -= rows;
    }
    return pass;
  }

  /** Pauses the latest arrivals until the rest fit the pool. The earliest is never paused, so work always goes on. */
  pauseOverflow(): void {
    const staying = this.running().sort((a, b) => a.id - b.id);
    while (staying.length > 1 && positionsOf(staying) > this.limits.contextPool) staying.pop()?.pause();
  }

  /** The open sequences that are to be closed on the device. Call `release` for each once it is. */
  leaving(): Sequence[] {
    return this.open.filter(({ isOver, isPaused }) => isOver || isPaused);
  }

  /** A paused sequence waits again, ahead of all that arrived after it. */
  release(sequence: Sequence): void {
    this.open = this.open.filter((other) => other !== sequence);
    if (!sequence.isOver) this.waiting = [...this.waiting, sequence].sort((a, b) => a.id - b.id);
  }

  private get hasJournals(): boolean {
    return this.open.length <= this.limits.journaledSequences;
  }

  /** A prompt has the better use for the room that wide drafts would borrow. */
  private widestDrafts(): number {
    const { maxDrafts, wideDrafts, passRowsFor } = this.limits;
    if (!wideDrafts || !this.hasJournals || !this.open.every(({ isDecoding }) => isDecoding)) return maxDrafts;
    return wideDrafts.limit(this.open.length, passRowsFor(this.open.map((each) => positionsOf([each], MAX_DRAFTS))));
  }

  private rowsOf(sequence: Sequence, rows: number, drafts: readonly number[]): ScheduledRows {
    const { ids, consumed, isDecoding, request, scoring } = sequence;
    // A repeatable request that is cut off may be sent again. Decoding it speculatively keeps its state fit to be saved.
    const isResumable = isDecoding && this.limits.savesCutOffs && !scoring && isRepeatable(request);
    return {
      sequence,
      ids: [...ids.slice(consumed, consumed + rows), ...drafts],
      drafts: drafts.length,
      isDecoding,
      isSpeculative: this.hasJournals && (drafts.length > 0 || isResumable),
    };
  }
}
