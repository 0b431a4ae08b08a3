// The deadline of a drive's reads. A drive has stalled when one request has had no answer for a while, or when a read has
// waited that long and the drive has delivered only a small fraction of its expected rate meanwhile.
import { formatBytes } from '../support/units.js';
import type { Patience, WatchedSource } from './drive-protocol.js';

/** How long a drive may stall before its reads go elsewhere, and before they fail when they cannot. */
export const STALL_MS = 3000;
export const PATIENT_STALL_MS = 30_000;
/** A response that brings less than this many bytes in that time counts as no answer. */
export const LEAST_ANSWER_BYTES = 16384;

/** A drive has stalled when it is this many times slower than expected. */
const SLOWDOWN = 16;
/** In bytes a second: what is expected of any drive, unless its given rate or limit is lower. */
const LEAST_EXPECTED_RATE = 1e6;
const CHECK_MS = 250;

/** `ceiling` is the drive's given rate or limit, and `liveRate` what it has been delivering. Either is 0 when unknown. */
export function patienceFor(patient: boolean, ceiling: number, liveRate: number): Patience {
  const least = Math.min(LEAST_EXPECTED_RATE, ceiling || Infinity);
  // Slow bytes are better than none, so a drive that nothing can replace is held only to the least rate.
  return { patient, leastRate: (patient ? least : Math.max(least, liveRate)) / SLOWDOWN };
}

export class Deadline {
  /** The reads in flight, oldest first, each with the number of the check that came before it. */
  readonly #reads = new Set<{ readonly patience: Patience; readonly startedAfter: number }>();
  #timer: NodeJS.Timeout | undefined;
  /** Time is counted in checks, since the clock jumps when the process or the machine has been suspended. */
  #checks = 0;
  /** The last check at which the drive was keeping up, and the bytes that it had delivered by then. */
  #keptUp = { check: 0, bytes: 0 };
  #wasSilent = false;

  constructor(private readonly source: WatchedSource) {}

  /** Call the returned function when the read has ended. */
  watch(patience: Patience): () => void {
    const read = { patience, startedAfter: this.#checks };
    this.#reads.add(read);
    this.#timer ??= setInterval(() => this.#check(), CHECK_MS).unref();
    return () => void this.#reads.delete(read);
  }

  #check(): void {
    const reads = [...this.#reads];
    const { bytes, longestWaitMs } = this.source.progress();
    const check = ++this.#checks;
    if (reads.length === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
      return;
    }
    const limitMs = reads.some(({ patience }) => patience.patient) ? PATIENT_STALL_MS : STALL_MS;
    const dueBytes = (Math.min(...reads.map(({ patience }) => patience.leastRate)) * limitMs) / 1000;
    const isNew = reads[0].startedAfter >= this.#keptUp.check;
    if (isNew || longestWaitMs === undefined || bytes - this.#keptUp.bytes >= dueBytes) this.#keptUp = { check, bytes };

    // Twice in a row, since every request looks silent just after a suspension.
    const isSilent = (longestWaitMs ?? 0) > limitMs - CHECK_MS;
    const hasStalled = (isSilent && this.#wasSilent) || (check - this.#keptUp.check) * CHECK_MS >= limitMs;
    this.#wasSilent = isSilent && !hasStalled;
    if (!hasStalled) return;
    const [delivered, seconds] = [bytes - this.#keptUp.bytes, limitMs / 1000];
    this.#reads.clear();
    this.source.giveUp(delivered > 0 ? `only ${formatBytes(delivered)} in ${seconds} s` : `no answer for ${seconds} s`);
  }
}
