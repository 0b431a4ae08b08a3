// The messages between the coordinator and a drive worker, and what a worker expects of its source of bytes.
import { UserError } from '../support/errors.js';
import type { ReadResult } from './sources/direct-reader.js';
import type { BlockExtent } from './sources/io-addon.js';

/** One end of a MessageChannel. */
export interface Port<Sent, Received> {
  postMessage(message: Sent): void;
  on(event: 'message', listener: (message: Received) => void): unknown;
}

export interface DriveTask {
  readonly port: Port<FromDrive, ToDrive>;
  readonly path: string;
  readonly slabs: readonly Uint8Array[];
  readonly limit: number | undefined;
  readonly hasSpareCores: boolean;
  readonly settings: unknown;
}

/** One read of one file, and the part of a slab that it may overwrite. */
export interface PlannedRead extends BlockExtent {
  /** A slab, or memory that was shared later. */
  readonly slab: number;
  readonly roomOffset: number;
  readonly roomBytes: number;
}

/** What a read's deadline depends on: see deadline.ts. */
export interface Patience {
  /** No other drive could take over, so the read is waited for longer. */
  readonly patient: boolean;
  /** Bytes a second: a drive that delivers less has stalled. */
  readonly leastRate: number;
}

export interface Transfer extends PlannedRead, Patience {
  readonly id: number;
}

export interface Fault {
  readonly cause: string;
  /** The drive missed its deadline. */
  readonly hung: boolean;
  /** The read still owns its memory. A second result follows if it ever returns. */
  readonly stuck: boolean;
}

export interface TransferResult extends ReadResult {
  readonly id: number;
  readonly fault?: Fault;
}

/** Gives a number to more memory, or with no memory takes it back. */
export interface Sharing {
  readonly slab: number;
  readonly memory: Uint8Array | undefined;
}

export type ToDrive = Transfer[] | Sharing | 'close';
/** The first batch is empty, and says that the thread is ready. */
export type FromDrive = readonly TransferResult[];

/** A read that was given up on. `returned` is there when it may still write to its memory, and settles when it cannot. */
export class Stall extends Error {
  constructor(
    cause: string,
    readonly returned?: Promise<unknown>,
  ) {
    super(cause);
  }
}

/** A read is blocked in the kernel and may write to its memory whenever it wakes, so that memory must not be used again. */
export class BufferLost extends UserError {}

export interface Progress {
  /** How many bytes have arrived since the source was made. */
  readonly bytes: number;
  /** For how long the slowest of its requests has had no real answer. Undefined when it is not waiting for the drive. */
  readonly longestWaitMs: number | undefined;
}

/** A source that can be held to deadlines. */
export interface WatchedSource {
  progress(): Progress;
  /** Fails the reads in flight with a Stall. Later reads start afresh. */
  giveUp(cause: string): void;
}

/** Where a drive worker gets its bytes. One that is not a WatchedSource must keep deadlines of its own. */
export interface DriveSource extends Partial<WatchedSource> {
  /** An error's message is the bare cause. */
  read(transfer: Transfer, room: Uint8Array): Promise<ReadResult>;
  /** Fails what it can of the reads in flight. */
  close(): void;
}
