// Latency trick: a discrete GPU checks the blocks' checksums after it has uploaded them, in place of the reading threads.
//
// At 33 GB/s CRC32C takes four to seven CPU cores, and the GPU uploads memory that those cores have cached at half its
// rate. This file decides which reads land unchecked. Their checksums travel with each piece, as `LandedPiece.unchecked`,
// to gpu-worker/experts/device-checksums.ts, whose verdict comes before the pass gives any token.
import { isUrl, type Drive } from './holder.js';
import type { PlannedPiece } from './pieces.js';

/** The device never sees bytes that the reading thread decodes, and takes a checksum of 0 to mean none. */
const canBeDeferred = ({ checksums, unpacks }: PlannedPiece): boolean => !unpacks && checksums?.includes(0) === false;

export class DeferredChecksums {
  #isOn: boolean;

  constructor(isWanted: boolean, drives: readonly Drive[]) {
    // A streaming install writes what it reads to disk, so that must have been checked first.
    this.#isOn = isWanted && !drives.some((drive) => drive.keep !== undefined);
  }

  /** The device cannot tell which drive returned wrong bytes, so after a mismatch the reading threads check. */
  turnOff(): void {
    this.#isOn = false;
  }

  /** Moves the checksums of one order's pieces from the reading thread to whoever uses the pieces, if that is allowed. */
  defer({ path }: Drive, pieces: readonly PlannedPiece[]): void {
    if (!this.#isOn || isUrl(path) || !pieces.every(canBeDeferred)) return;
    for (const piece of pieces) [piece.unchecked, piece.checksums] = [piece.checksums, undefined];
  }
}
