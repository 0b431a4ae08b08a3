// Loads the addon that native/io builds, and gives its types.
import { loadAddon } from '../../support/addons.js';

/** Bytes of a file, and where they go in the memory that the read is given. It may overwrite all of that memory. */
export interface MemoryRange {
  /** Empty when the bytes are in place already, and are only to be paced and checked. */
  readonly file: string;
  readonly offset: number;
  readonly length: number;
  readonly at: number;
  /** For a throttled reader: how much longer the read keeps the drive busy, and how much later than that it ends. */
  readonly delay?: { readonly busySeconds: number; readonly lateSeconds: number };
}

export interface BlockExtent extends MemoryRange {
  /** Undefined if the bytes are only to be read, and the fields below mean nothing. */
  readonly blockBytes: number | undefined;
  readonly checksums: readonly number[] | undefined;
  /** If this is 0 or more, the last block is stored as scale4 with this base, and `length` counts half of it. */
  readonly scaleBase: number;
  /** The length of each block in the file, where some are shorter than `blockBytes`. Checksums cover those bytes. */
  readonly storedBytes?: readonly number[];
  /** Whether the shorter blocks are packed, and are to be decoded, so that each block fills `blockBytes` of memory. */
  readonly unpacks?: boolean;
}

export const END_OF_FILE = -1;
export const WRONG_CHECKSUM = -2;
export const UNDECODABLE = -3;

export interface NativeResult {
  readonly id: number;
  /** 0, an errno value, END_OF_FILE, WRONG_CHECKSUM or UNDECODABLE. */
  readonly error: number;
  readonly direct: boolean;
  /** Milliseconds since the read ended. */
  readonly age: number;
}

export interface NativeReader {
  submit(id: number, extent: MemoryRange | BlockExtent, room: Uint8Array): void;
  takeResults(): NativeResult[];
  /** For how many milliseconds the slowest call now in the kernel has been there, or 0 if there is none. */
  longestCall(): number;
  bytesRead(): number;
  /** Sets whether the reader keeps the event loop alive. */
  hold(held: boolean): void;
  cancel(): void;
  close(): void;
}

interface IoAddon {
  readonly Reader: new (bytesPerSecond: number, latencySeconds: number, onResults: () => void) => NativeReader;
  /** What a direct read's offset and address are multiples of. */
  readonly pageBytes: number;
  /** How many threads a reader has, and so how many calls it can have in the kernel at once. */
  readonly readingThreads: number;
  crc32c(bytes: Uint8Array): number;
  crc32cPortable(bytes: Uint8Array): number;
  encodeScale4(block: Uint8Array, into: Uint8Array): number;
  decodeScale4(block: Uint8Array, base: number): void;
  bytesToAlignment(bytes: Uint8Array, alignment: number): number;
  preferHugePages(bytes: Uint8Array): void;
  /** Gives whole pages back to the system now, not when they are collected. Their content is lost. */
  dropPages(bytes: Uint8Array): void;
  /**
   * Drops a file's clean pages from the page cache, as far as the system allows. On macOS a direct read is served from
   * those pages, so call this before timing a file that has just been written.
   */
  evictFile(path: string): void;
  /** Lets a thread that is waiting for this core run. */
  yieldCore(): void;
}

let addon: IoAddon | undefined;

export const ioAddon = (): IoAddon => (addon ??= loadAddon('io') as IoAddon);
