// Reads a local drive's files, and watches for a read that never returns from the kernel.
import { DirectReader, type ReadResult, type Throttle } from './direct-reader.js';
import { PATIENT_STALL_MS, Stall, STALL_MS, type DriveSource, type Transfer } from '../drive-protocol.js';

const WATCH_MS = 250;
/** Long enough for the healthy reads of a stalled drive to return, so that their slots escape quarantine. */
const GRACE_MS = 50;

interface WatchedRead {
  readonly patient: boolean;
  readonly result: Promise<ReadResult>;
  reject(error: unknown): void;
  stalledAfter?: number;
}

export class FileSource implements DriveSource {
  #reader: DirectReader;
  #reads = new Set<WatchedRead>();
  #watch: NodeJS.Timeout | undefined;
  #wasLate = false;

  constructor(private readonly throttle: Throttle) {
    this.#reader = new DirectReader(throttle);
  }

  read(transfer: Transfer, room: Uint8Array): Promise<ReadResult> {
    return new Promise((resolve, reject) => {
      const reads = this.#reads;
      const read: WatchedRead = { patient: transfer.patient, result: this.#reader.read(transfer, room), reject };
      reads.add(read);
      this.#watch ??= setInterval(() => this.#check(), WATCH_MS);
      void read.result
        .then(resolve, (error: unknown) => read.reject(read.stalledAfter ? new Stall(read.stalledAfter) : error))
        .then(() => reads.delete(read));
    });
  }

  close(): void {
    clearInterval(this.#watch);
    this.#reader.close();
  }

  #check(): void {
    const limit = [...this.#reads].some(({ patient }) => patient) ? PATIENT_STALL_MS : STALL_MS;
    const isLate = this.#reader.longestCall() > limit - WATCH_MS;
    // Twice in a row, since every call looks late just after the process or the machine has been suspended.
    if (isLate && this.#wasLate) this.#giveUp(limit);
    this.#wasLate = isLate && !this.#wasLate;
    if (this.#reads.size > 0) return;
    clearInterval(this.#watch);
    this.#watch = undefined;
  }

  /** Leaves the blocked threads to the old reader, so that later reads do not queue behind them. */
  #giveUp(waitedMs: number): void {
    const reads = this.#reads;
    for (const read of reads) read.stalledAfter = waitedMs;
    this.#reader.close();
    this.#reader = new DirectReader(this.throttle);
    this.#reads = new Set();
    setTimeout(() => {
      for (const read of reads) read.reject(new Stall(waitedMs, Promise.allSettled([read.result])));
    }, GRACE_MS);
  }
}
