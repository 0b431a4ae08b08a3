// The messages between the coordinator and a drive worker, and what a worker expects of its source of bytes.
import type { MessagePort } from 'node:worker_threads';
import type { ReadResult } from './sources/direct-reader.js';
import type { BlockExtent } from './sources/io-addon.js';

/** How long a drive may be silent before its reads go elsewhere, and before they fail when they cannot. */
export const STALL_MS = 3000;
export const PATIENT_STALL_MS = 30_000;

export interface DriveTask {
  readonly port: MessagePort;
  readonly path: string;
  readonly slabs: readonly Uint8Array[];
  readonly limit: number | undefined;
  readonly hasSpareCores: boolean;
  readonly settings: unknown;
}

/** One read of one file, and the part of a slab that it may overwrite. */
export interface PlannedRead extends BlockExtent {
  readonly slab: number;
  readonly roomOffset: number;
  readonly roomBytes: number;
}

export interface Transfer extends PlannedRead {
  readonly id: number;
  /** No other drive could take over, so the read is waited for longer. */
  readonly patient: boolean;
}

export interface Fault {
  readonly cause: string;
  /** The drive gave no answer at all. */
  readonly hung: boolean;
  /** The read still owns its memory. A second result follows if it ever returns. */
  readonly stuck: boolean;
}

export interface TransferResult extends ReadResult {
  readonly id: number;
  readonly fault?: Fault;
}

export type ToDrive = readonly Transfer[] | 'close';
/** The first batch is empty, and says that the thread is ready. */
export type FromDrive = readonly TransferResult[];

/** A read that was given up on. `returned` is there when it may still write to its memory, and settles when it cannot. */
export class Stall extends Error {
  constructor(
    waitedMs: number,
    readonly returned?: Promise<unknown>,
  ) {
    super(`no answer for ${waitedMs / 1000} s`);
  }
}

/** Where a drive's thread gets its bytes. An error's message is the bare cause. */
export interface DriveSource {
  read(transfer: Transfer, room: Uint8Array): Promise<ReadResult>;
  /** Fails what it can of the reads in flight. */
  close(): void;
}
