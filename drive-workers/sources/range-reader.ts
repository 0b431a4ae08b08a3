// Direct reads of any byte range, from any thread, without Node's file thread pool.
import { messageOf, UserError } from '../../support/errors.js';
import { roundUp } from '../../support/units.js';
import { DirectReader } from './direct-reader.js';
import { ALIGNMENT } from '../holder.js';

export class RangeReader {
  readonly #reader = new DirectReader();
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
   */
  async read(file: string, offset: number, length: number, into: Uint8Array): Promise<number> {
    const at = offset % ALIGNMENT;
    try {
      const room = into.subarray(0, RangeReader.spanBytes(length));
      const { direct } = await this.#reader.read({ file, offset, length, at }, room);
      this.#direct &&= direct;
      return at;
    } catch (error) {
      throw error instanceof RangeError ? error : new UserError(`cannot read ${file}: ${messageOf(error)}`);
    }
  }

  close(): void {
    this.#reader.close();
  }
}
