// Decides which sequences are open on the device, and which of their rows share the next pass. It does no I/O:
// engine-loop.ts carries its decisions out.
import type { Sequence } from './sequence.js';

export interface SchedulerLimits {
  /** The most sequences that are open at once. */
  readonly parallel: number;
  /** The most rows in one pass. */
  readonly passRows: number;
}

/** One sequence's rows in a pass. */
export interface ScheduledRows {
  readonly sequence: Sequence;
  /** The tokens that the device has yet to consume, then the drafts. */
  readonly ids: readonly number[];
  readonly drafts: number;
  readonly isDecoding: boolean;
}

function rowsOf(sequence: Sequence, rows: number, drafts: readonly number[]): ScheduledRows {
  const { ids, consumed, isDecoding } = sequence;
  return { sequence, ids: [...ids.slice(consumed, consumed + rows), ...drafts], drafts: drafts.length, isDecoding };
}

export class Scheduler {
  /** Both lists are in order of arrival. */
  private waiting: Sequence[] = [];
  private open: Sequence[] = [];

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

  /** The next sequence to open on the device, if there is room for one. It counts as open from now on. */
  admitNext(): Sequence | undefined {
    this.waiting = this.waiting.filter(({ isOver }) => !isOver);
    const next = this.open.length < this.limits.parallel ? this.waiting.shift() : undefined;
    if (next) this.open.push(next);
    return next;
  }

  /** Decoding sequences come first, each with its drafts. Prompts share the rows that are left, in order of arrival. */
  schedule(drafts: ReadonlyMap<Sequence, readonly number[]>): ScheduledRows[] {
    const running = this.running();
    const pass = running
      .filter(({ isDecoding }) => isDecoding)
      .map((sequence) => rowsOf(sequence, 1, drafts.get(sequence) ?? []));
    let room = pass.reduce((left, { ids }) => left - ids.length, this.limits.passRows);
    for (const sequence of running.filter(({ isDecoding }) => !isDecoding)) {
      const rows = Math.min(room, sequence.prefill.length - sequence.consumed);
      if (rows > 0) pass.push(rowsOf(sequence, rows, []));
      room -= rows;
    }
    return pass;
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
}
