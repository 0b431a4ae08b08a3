// Where one expert's packed blocks lie in a discrete GPU's memory, and the calls that decode and check them there.
import type { LandedPiece } from '../../drive-workers/expert-supply.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { Stream, type Backend, type BufferHandle, type ExpertPiece, type Tensor } from '../backend/backend.js';

export interface Unpacker {
  readonly backend: Backend;
  readonly blockBytes: number;
  /** The device sets this when a block cannot be decoded, or does not match its checksum. */
  readonly damage: Tensor;
}

export class PackedBlocks {
  /** For each block, its offset in the buffer and its length. The length is 0 if the block is not here. */
  private readonly spans = new Uint32Array(2 * BLOCKS_PER_EXPERT);
  /** For each block, the checksum that the device has yet to check, or 0. */
  private readonly checksums = new Uint32Array(BLOCKS_PER_EXPERT);

  constructor(
    private readonly unpacker: Unpacker,
    private readonly buffer: BufferHandle,
  ) {}

  /** Notes that a packed piece is uploaded to `offset`, and returns its length. */
  add(firstBlock: number, piece: LandedPiece, offset: number): number {
    let bytes = 0;
    piece.storedBytes?.forEach((length, at) => {
      const block = firstBlock + at;
      this.spans[2 * block] = offset + bytes;
      this.spans[2 * block + 1] = length;
      this.checksums[block] = piece.unchecked?.[at] ?? 0;
      bytes += length;
    });
    return bytes;
  }

  /** Forgets blocks that have since been uploaded raw. */
  remove(firstBlock: number, blocks: number): void {
    this.spans.fill(0, 2 * firstBlock, 2 * (firstBlock + blocks));
  }

  /** Queues the decoding of the blocks into their places in a whole expert. */
  unpack(expert: ExpertPiece): void {
    const { backend, blockBytes, damage } = this.unpacker;
    this.forEachRun((first, spans) => {
      const offset = expert.offset + first * blockBytes;
      backend.unpackBlocks(Stream.compute, damage, expert.buffer, offset, this.buffer, spans, blockBytes);
    });
  }

  /** Queues the check of the blocks that have not been checked. */
  check(stream: Stream): void {
    const { backend, damage } = this.unpacker;
    if (!this.checksums.some(Boolean)) return;
    this.forEachRun((first, spans) => {
      backend.checkSpans(stream, damage, this.buffer, spans, this.checksums.subarray(first, first + spans.length / 2));
    });
    this.checksums.fill(0);
  }

  /** Visits each run of blocks that are here. There is only one, unless a raw holder served some. */
  private forEachRun(visit: (first: number, spans: Uint32Array) => void): void {
    for (let first = 0; first < BLOCKS_PER_EXPERT; first++) {
      let end = first;
      while (end < BLOCKS_PER_EXPERT && this.spans[2 * end + 1] > 0) end++;
      if (end > first) visit(first, this.spans.subarray(2 * first, 2 * end));
      first = end;
    }
  }
}
