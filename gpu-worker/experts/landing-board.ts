// Shared memory through which the coordinator tells a blocked GPU worker that an expert is ready, or to give up.
import type { LandedPiece } from '../../drive-workers/expert-supply.js';
import { spinWhile } from '../../drive-workers/stay-awake.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';

export interface Landing {
  /** The expert's index among the layer's orders. */
  readonly job: number;
  /** Empty when the expert is already in device memory, or all of it has been posted in parts. */
  readonly pieces: readonly LandedPiece[];
  /** Set when this is only a part of the expert, to be uploaded but not yet run: the block at which `pieces` start. */
  readonly partFrom?: number;
}

/** How many of a layer's experts may be posted in parts. */
export const EXPERTS_IN_PARTS = 2;

export const SIDE_BOARD_RECORDS = 8;

const CANCELLED = -1;
const NONE = 0xffffffff;
/** The board starts with the number of landings, and `packedSlotBytes`. */
const BOARD_HEAD_BYTES = 8;
const WHOLE = BLOCKS_PER_EXPERT;
/** A record is the job, `partFrom`, the number of pieces, and the pieces. */
const HEAD_WORDS = 3;
/** A piece is its slab, offset, blocks and `inPackedSlot`, and then `unchecked` and `storedBytes`, each after its length. */
const PIECE_WORDS = 6;
const RECORD_WORDS = HEAD_WORDS + BLOCKS_PER_EXPERT * (PIECE_WORDS + 2);
const boardBytes = (records: number): number => BOARD_HEAD_BYTES + 4 * RECORD_WORDS * records;

export class LandingBoard {
  private readonly head: Int32Array;
  private readonly records: Uint32Array;

  constructor(readonly memory: Uint8Array) {
    this.head = new Int32Array(memory.buffer, memory.byteOffset, 2);
    this.records = new Uint32Array(memory.buffer, memory.byteOffset + BOARD_HEAD_BYTES);
  }

  static create(expertsPerLayer: number): LandingBoard {
    const records = expertsPerLayer + EXPERTS_IN_PARTS * BLOCKS_PER_EXPERT;
    return new LandingBoard(
      new Uint8Array(new SharedArrayBuffer(boardBytes(records) + 2 * boardBytes(SIDE_BOARD_RECORDS))),
    );
  }

  /** Two small boards at the end of the same memory, for offer-board.ts. */
  sideBoards(): LandingBoard[] {
    return [1, 2].map((fromEnd) => new LandingBoard(this.memory.subarray(-fromEnd * boardBytes(SIDE_BOARD_RECORDS))));
  }

  /** As `ExpertSupply.packedSlotBytes`. Set it before the GPU worker is given the board. */
  get packedSlotBytes(): number | undefined {
    return this.head[1] || undefined;
  }

  set packedSlotBytes(bytes: number | undefined) {
    this.head[1] = bytes ?? 0;
  }

  /** Call only while the GPU worker is not reading the board. */
  clear(): void {
    Atomics.store(this.head, 0, 0);
  }

  post({ job, pieces, partFrom = WHOLE }: Landing): void {
    const posted = Atomics.load(this.head, 0);
    if (posted === CANCELLED) return;
    const words = [job, partFrom, pieces.length];
    for (const { slab, offset, blocks, inPackedSlot = NONE, unchecked = [], storedBytes = [] } of pieces) {
      words.push(
        slab,
        offset,
        blocks,
        inPackedSlot,
        unchecked.length,
        ...unchecked,
        storedBytes.length,
        ...storedBytes,
      );
    }
    this.records.set(words, posted * RECORD_WORDS);
    this.publish(posted + 1);
  }

  cancel(): void {
    this.publish(CANCELLED);
  }

  /** Up to `limit` landings after the first `seen`. Throws once cancelled. */
  take(seen: number, limit: number): Landing[] {
    const posted = Atomics.load(this.head, 0);
    if (posted === CANCELLED) throw new Error('the pass was cancelled');
    const landings: Landing[] = [];
    for (let at = seen; at < Math.min(seen + limit, posted); at++) landings.push(this.record(at * RECORD_WORDS));
    return landings;
  }

  /** Blocks until more than `seen` landings have been posted, or the board is cancelled. */
  waitBeyond(seen: number, maySpin: boolean): void {
    if (maySpin) spinWhile(() => Atomics.load(this.head, 0) === seen);
    Atomics.wait(this.head, 0, seen);
  }

  private record(start: number): Landing {
    let at = start;
    const word = (): number => this.records[at++];
    const list = (): number[] | undefined => {
      const words: number[] = [];
      for (let left = word(); left > 0; left--) words.push(word());
      return words.length > 0 ? words : undefined;
    };
    const [job, partFrom, count] = [word(), word(), word()];
    const pieces: LandedPiece[] = [];
    while (pieces.length < count) {
      const [slab, offset, blocks, inSlot] = [word(), word(), word(), word()];
      const inPackedSlot = inSlot === NONE ? undefined : inSlot;
      pieces.push({ slab, offset, blocks, inPackedSlot, unchecked: list(), storedBytes: list() });
    }
    return { job, pieces, partFrom: partFrom === WHOLE ? undefined : partFrom };
  }

  private publish(count: number): void {
    Atomics.store(this.head, 0, count);
    Atomics.notify(this.head, 0);
  }
}
