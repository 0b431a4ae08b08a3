// Promises over one native read queue. It keeps a read's memory alive for as long as the kernel may write to it.
import { getSystemErrorMap } from 'node:util';
import {
  END_OF_FILE,
  ioAddon,
  UNDECODABLE,
  WRONG_CHECKSUM,
  type BlockExtent,
  type MemoryRange,
  type NativeReader,
} from './io-addon.js';

/** Reads end no sooner than on a drive of this many bytes a second and seconds of latency. */
export interface Throttle {
  readonly rate?: number;
  readonly latency?: number;
}

export interface ReadResult {
  readonly direct: boolean;
  /** On `sharedClock`. */
  readonly endedAt: number;
}

interface PendingRead {
  readonly room: Uint8Array;
  resolve(result: ReadResult): void;
  reject(error: Error): void;
}

/** Milliseconds, the same in every thread. */
export const sharedClock = (): number => Number(process.hrtime.bigint()) / 1e6;

function describe(error: number): string {
  if (error === END_OF_FILE) return 'the file is cut short';
  if (error === WRONG_CHECKSUM) return 'the bytes do not match their checksum';
  if (error === UNDECODABLE) return 'a packed block cannot be decoded';
  return getSystemErrorMap().get(-error)?.[1] ?? `system error ${error}`;
}

export class DirectReader {
  readonly #native: NativeReader;
  readonly #pending = new Map<number, PendingRead>();
  #nextId = 0;
  #closed = false;

  constructor({ rate = 0, latency = 0 }: Throttle = {}) {
    this.#native = new (ioAddon().Reader)(rate, latency, () => this.#settle());
  }

  /** Settles only once nothing touches `room` any more. An error's message is the bare cause. */
  read(extent: MemoryRange | BlockExtent, room: Uint8Array): Promise<ReadResult> {
    return new Promise((resolve, reject) => {
      const id = this.#nextId++;
      this.#native.submit(id, extent, room);
      this.#pending.set(id, { room, resolve, reject });
      if (this.#pending.size === 1) this.#native.hold(true);
    });
  }

  /** The bytes that the kernel has returned, and for how long the slowest call now in it has been there. */
  progress(): { bytes: number; longestWaitMs: number | undefined } {
    return { bytes: this.#native.bytesRead(), longestWaitMs: this.#native.longestCall() || undefined };
  }

  /** Fails every read that is not in the kernel. The others fail when they return, but keep no thread alive. */
  close(): void {
    this.#closed = true;
    this.#native.cancel();
    this.#settle();
  }

  #settle(): void {
    const results = this.#native.takeResults();
    const now = sharedClock();
    for (const { id, error, direct, age } of results) {
      const read = this.#pending.get(id);
      this.#pending.delete(id);
      if (error === 0) read?.resolve({ direct, endedAt: now - age });
      else read?.reject(new Error(describe(error)));
    }
    if (this.#closed || this.#pending.size === 0) this.#native.hold(false);
    if (this.#closed && this.#pending.size === 0) this.#native.close();
  }
}
