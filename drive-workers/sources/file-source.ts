// Reads a local drive's files, and can give up on reads that are blocked in the kernel.
import { Stall, type DriveSource, type Progress, type WatchedSource } from '../drive-protocol.js';
import { DirectReader, type ReadResult, type Throttle } from './direct-reader.js';
import type { BlockExtent, MemoryRange } from './io-addon.js';

/** Long enough for the healthy reads of a stalled drive to return, so that their slots escape quarantine. */
const GRACE_MS = 50;

interface RunningRead {
  readonly result: Promise<ReadResult>;
  reject(error: unknown): void;
  /** Why it was given up on. */
  stall?: string;
}

export class FileSource implements DriveSource, WatchedSource {
  #reader: DirectReader;
  #reads = new Set<RunningRead>();
  #bytesOfEarlierReaders = 0;

  constructor(private readonly throttle: Throttle = {}) {
    this.#reader = new DirectReader(throttle);
  }

  read(extent: MemoryRange | BlockExtent, room: Uint8Array): Promise<ReadResult> {
    return new Promise((resolve, reject) => {
      const reads = this.#reads;
      const read: RunningRead = { result: this.#reader.read(extent, room), reject };
      reads.add(read);
      void read.result
        .then(resolve, (error: unknown) => read.reject(read.stall ? new Stall(read.stall) : error))
        .then(() => reads.delete(read));
    });
  }

  progress(): Progress {
    const { bytes, longestWaitMs } = this.#reader.progress();
    return { bytes: this.#bytesOfEarlierReaders + bytes, longestWaitMs };
  }

  /** Leaves the blocked threads to the old reader, so that later reads do not queue behind them. */
  giveUp(cause: string): void {
    const reads = this.#reads;
    for (const read of reads) read.stall = cause;
    this.#bytesOfEarlierReaders = this.progress().bytes;
    this.#reader.close();
    this.#reader = new DirectReader(this.throttle);
    this.#reads = new Set();
    setTimeout(() => {
      for (const read of reads) read.reject(new Stall(cause, Promise.allSettled([read.result])));
    }, GRACE_MS);
  }

  close(): void {
    this.#reader.close();
  }
}
