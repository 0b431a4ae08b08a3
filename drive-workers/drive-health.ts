// One drive's health: its totals, when it is left out, when it is tried again, and what the user is told.
import type { Fault } from './drive-protocol.js';

/** One bad block should not cost a whole drive's bandwidth. */
const FAULTS_IN_A_ROW = 3;
const FIRST_REST_MS = 1000;
const LONGEST_REST_MS = 120_000;
const WARNING_GAP_MS = 60_000;

export class DriveHealth {
  bytes = 0;
  reads = 0;
  errors = 0;
  direct = true;
  /** False from when the drive is left out until a read succeeds. */
  healthy = true;
  #faultsInARow = 0;
  #stuckReads = 0;
  #givenUpReads = 0;
  #restMs = 0;
  #restsUntil = -Infinity;
  readonly #warnedAt = new Map<string, number>();

  constructor(
    private readonly path: string,
    private readonly onWarning: (message: string) => void,
  ) {}

  /** Whether the drive is given reads that another drive could serve. */
  isUsable(now: number): boolean {
    return this.#stuckReads === 0 && now >= this.#restsUntil;
  }

  /** A read has been blocked for the longest wait that is allowed, so more reads would only block more slots. */
  get isGivenUp(): boolean {
    return this.#givenUpReads > 0;
  }

  succeeded(bytes: number, direct: boolean, now: number): void {
    this.bytes += bytes;
    this.reads += 1;
    this.#faultsInARow = 0;
    if (this.direct && !direct) this.onWarning(`drive ${this.path} refuses direct I/O; reading through the page cache`);
    this.direct &&= direct;
    if (this.healthy || !this.isUsable(now)) return;
    this.healthy = true;
    this.#warn('back', `drive ${this.path} is working again`, now);
  }

  failed(what: string, { cause, hung }: Fault, now: number): void {
    this.errors += 1;
    this.#faultsInARow += 1;
    if (this.healthy && !hung && this.#faultsInARow < FAULTS_IN_A_ROW) {
      this.#warn('read', `drive ${this.path} failed to read ${what}: ${cause}`, now);
      return;
    }
    this.healthy = false;
    this.#warn('out', `drive ${this.path} is failing (${cause}); routing around it, and retrying it later`, now);
    if (now < this.#restsUntil) return;
    const isRelapse = now - this.#restsUntil < LONGEST_REST_MS;
    this.#restMs = isRelapse ? Math.min(2 * this.#restMs, LONGEST_REST_MS) : FIRST_REST_MS;
    this.#restsUntil = now + this.#restMs;
  }

  /** Counts a read that is blocked in the kernel. Call the returned function if the read ever returns. */
  stuck(patient: boolean): () => void {
    this.#stuckReads += 1;
    this.#givenUpReads += Number(patient);
    return () => {
      this.#stuckReads -= 1;
      this.#givenUpReads -= Number(patient);
    };
  }

  #warn(topic: string, message: string, now: number): void {
    if (now - (this.#warnedAt.get(topic) ?? -Infinity) < WARNING_GAP_MS) return;
    this.#warnedAt.set(topic, now);
    this.onWarning(message);
  }
}
