// Direct reads of any byte range, from any thread, without Node's file thread pool.
import { messageOf, UserError } from '../../support/errors.js';
import { roundUp } from '../../support/units.js';
import { Deadline, patienceFor } from '../deadline.js';
import { BufferLost, Stall } from '../drive-protocol.js';
import { ALIGNMENT } from '../holder.js';
import { FileSource } from './file-source.js';
import type { BlockExtent, MemoryRange } from './io-addon.js';

const PATIENCE = patienceFor(true, 0, 0);

/** The CRC32C of each block of a range, from its first on. The last block may be short. */
export interface BlockChecks {
  readonly blockBytes: number;
  readonly checksums: Uint32Array;
}

function withChecks(range: MemoryRange, { blockBytes, checksums }: BlockChecks): BlockExtent {
  const length = Math.ceil(range.length / blockBytes);
  const storedBytes = Array.from({ length }, (_, block) => Math.min(blockBytes, range.length - block * blockBytes));
  return { ...range, blockBytes, storedBytes, checksums: Array.from(checksums.subarray(0, length)), scaleBase: -1 };
}

export class RangeReader {
  readonly #reader = new FileSource();
  readonly #deadline = new Deadline(this.#reader);
  #direct = true;

  /** The memory that a read of `length` bytes needs, wherever they lie in their file. */
  static spanBytes(length: number): number {
    return roundUp(length, ALIGNMENT) + ALIGNMENT;
  }

  /** False once a file system has refused direct I/O, and a read went through the page cache instead. */
  get direct(): boolean {
    return this.#direct;
  }

  /**
   * Resolves to where in `into` the first wanted byte lies. `into` is 16 KiB-aligned and at least `spanBytes(length)`
   * long; no byte past that length is touched. Long reads are split into chunks that run in parallel.
   * If the drive stalls for 30 s it rejects, and with BufferLost if `into` may yet be written to. The reading threads
   * make any `checks`, and a block that fails its check fails the read.
   */
  async read(file: string, offset: number, length: number, into: Uint8Array, checks?: BlockChecks): Promise<number> {
    const at = offset % ALIGNMENT;
    const stopWatching = this.#deadline.watch(PATIENCE);
    try {
      const room = into.subarray(0, RangeReader.spanBytes(length));
      const range = { file, offset, length, at };
      const { direct } = await this.#reader.read(checks ? withChecks(range, checks) : range, room);
      this.#direct &&= direct;
      return at;
    } catch (error) {
      if (error instanceof RangeError) throw error;
      const isBlocked = error instanceof Stall && error.returned !== undefined;
      throw new (isBlocked ? BufferLost : UserError)(`cannot read ${file}: ${messageOf(error)}`);
    } finally {
      stopWatching();
    }
  }

  close(): void {
    this.#reader.close();
  }
}
