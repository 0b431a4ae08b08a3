// Where packed pieces wait on a discrete GPU until their expert is about to run, when they are decoded into its slot.
// Raw pieces go straight to that slot, so an expert may be any mix of the two.
import type { LandedPiece } from '../../drive-workers/expert-supply.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { Stream, type Backend, type BufferHandle, type ExpertPiece, type Tensor } from '../backend/backend.js';

/** The packed blocks of one expert. */
interface Arrival {
  /** Which of the inbox's slots has them. */
  readonly index: number;
  /** For each block, its offset in the inbox and its length. The length is 0 if the block is not here. */
  readonly spans: Uint32Array;
  /** For each block, the checksum that the device is to check, or 0. */
  readonly checksums: Uint32Array;
}

export interface InboxShape {
  /** More than there can be experts between their upload and their use. */
  readonly slots: number;
  readonly slotBytes: number;
  readonly blockBytes: number;
}

/** Calls `visit` for each run of blocks that are here. There is only one, unless a raw holder served some. */
function forEachRun({ spans }: Arrival, visit: (first: number, end: number) => void): void {
  for (let first = 0; first < BLOCKS_PER_EXPERT; first++) {
    let end = first;
    while (end < BLOCKS_PER_EXPERT && spans[2 * end + 1] > 0) end++;
    if (end > first) visit(first, end);
    first = end;
  }
}

export class PackedInbox {
  readonly buffer: BufferHandle;
  /** By the slot that the expert is to be decoded into. */
  private readonly arrivals = new Map<number, Arrival>();
  private turns = 0;

  /** The device sets `damage` when a block cannot be decoded, or does not match its checksum. */
  constructor(
    private readonly backend: Backend,
    private readonly shape: InboxShape,
    private readonly damage: Tensor,
  ) {
    this.buffer = backend.allocate(shape.slots * shape.slotBytes);
  }

  /** Which of the inbox's slots holds blocks for `slot`. */
  indexOf(slot: number): number | undefined {
    return this.arrivals.get(slot)?.index;
  }

  /** Notes a packed piece that is bound for `slot`, and returns where in the inbox to upload it. */
  admit(slot: number, firstBlock: number, piece: LandedPiece): { index: number; offset: number; bytes: number } {
    const { index, spans, checksums } = this.arrivals.get(slot) ?? this.open(slot);
    const offset = index * this.shape.slotBytes + firstBlock * this.shape.blockBytes;
    let bytes = 0;
    piece.storedBytes?.forEach((length, at) => {
      const block = firstBlock + at;
      spans[2 * block] = offset + bytes;
      spans[2 * block + 1] = length;
      checksums[block] = piece.unchecked?.[at] ?? 0;
      bytes += length;
    });
    return { index, offset, bytes };
  }

  /** Forgets blocks that have since been uploaded raw. */
  supersede(slot: number, firstBlock: number, blocks: number): void {
    this.arrivals.get(slot)?.spans.fill(0, 2 * firstBlock, 2 * (firstBlock + blocks));
  }

  /** Queues the decoding of `slot`'s blocks into `place`. */
  unpack(slot: number, place: ExpertPiece): void {
    const arrival = this.arrivals.get(slot);
    if (!arrival) return;
    const { blockBytes } = this.shape;
    forEachRun(arrival, (first, end) => {
      const [spans, offset] = [arrival.spans.subarray(2 * first, 2 * end), place.offset + first * blockBytes];
      this.backend.unpackBlocks(Stream.compute, this.damage, place.buffer, offset, this.buffer, spans, blockBytes);
    });
  }

  /** Queues the check of `slot`'s blocks that were uploaded unchecked. */
  check(stream: Stream, slot: number): void {
    const arrival = this.arrivals.get(slot);
    if (!arrival) return;
    forEachRun(arrival, (first, end) => {
      const [spans, checksums] = [arrival.spans.subarray(2 * first, 2 * end), arrival.checksums.subarray(first, end)];
      if (checksums.some(Boolean)) this.backend.checkSpans(stream, this.damage, this.buffer, spans, checksums);
    });
  }

  /** Frees the room of the experts whose slots `isDone` accepts. */
  release(isDone: (slot: number) => boolean): void {
    for (const slot of this.arrivals.keys()) if (isDone(slot)) this.arrivals.delete(slot);
  }

  private open(slot: number): Arrival {
    const taken = [...this.arrivals.values()].map(({ index }) => index);
    if (taken.length === this.shape.slots) throw new Error('too many packed experts are waiting on the device');
    let index;
    do index = this.turns++ % this.shape.slots;
    while (taken.includes(index));
    const arrival = {
      index,
      spans: new Uint32Array(2 * BLOCKS_PER_EXPERT),
      checksums: new Uint32Array(BLOCKS_PER_EXPERT),
    };
    this.arrivals.set(slot, arrival);
    return arrival;
  }
}
