// Where one expert's packed blocks lie in a discrete GPU's memory, and the jobs that decode and check them there.
import type { LandedPiece } from '../../drive-workers/expert-supply.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import type { BufferHandle, CheckJob, ExpertPiece, UnpackJob } from '../backend/backend.js';

export class PackedBlocks {
  /** For each block, its offset in the buffer and its length. The length is 0 if the block is not here. */
  private readonly spans = new Uint32Array(2 * BLOCKS_PER_EXPERT);
  /** For each block, the checksum that the device has yet to check, or 0. */
  private readonly checksums = new Uint32Array(BLOCKS_PER_EXPERT);

  constructor(
    private readonly buffer: BufferHandle,
    private readonly blockBytes: number,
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

  /** The jobs that decode the blocks into their places in a whole expert. */
  unpackJobs({ buffer: target, offset }: ExpertPiece): UnpackJob[] {
    return this.runs().map(({ first, spans }) => ({
      target,
      targetOffset: offset + first * this.blockBytes,
      source: this.buffer,
      spans,
    }));
  }

  /** The jobs that check the blocks, unless they have been checked. They count as checked from now on. */
  takeCheckJobs(): CheckJob[] {
    if (!this.checksums.some(Boolean)) return [];
    const jobs = this.runs().map(({ first, spans }) => ({
      buffer: this.buffer,
      spans,
      checksums: this.checksums.slice(first, first + spans.length / 2),
    }));
    this.checksums.fill(0);
    return jobs;
  }

  /** The runs of blocks that are here. There is only one, unless a raw holder served some. */
  private runs(): { first: number; spans: Uint32Array }[] {
    const runs = [];
    for (let first = 0; first < BLOCKS_PER_EXPERT; first++) {
      let end = first;
      while (end < BLOCKS_PER_EXPERT && this.spans[2 * end + 1] > 0) end++;
      if (end > first) runs.push({ first, spans: this.spans.subarray(2 * first, 2 * end) });
      first = end;
    }
    return runs;
  }
}
