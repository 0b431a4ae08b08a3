// Where in a slot each of an expert's blocks lands.
//
// Every block has a place, and a piece lands at the place of its first block. A direct read of unaligned bytes covers one
// page more than they do, so where a drive's blocks are unaligned each place has a spare page. In a full-size slot every
// place holds a raw block. In a packed slot the places follow the lengths of that expert's packed blocks.
import { BLOCKS_PER_EXPERT, type ExpertGeometry } from '../../model/expert-geometry.js';
import { roundUp } from '../../support/units.js';
import { ALIGNMENT, blockOffset, isUrl, scaleBaseOf, storedBlockBytes, type BlockRun, type Drive } from '../holder.js';
import { checksumsOf, type PlannedPiece } from '../pieces.js';
import { ioAddon } from '../sources/io-addon.js';
import type { Slot } from './slot-pool.js';

const CACHE_LINE_BYTES = 64;
/** Smaller blocks are copied into place by the reading thread, which costs less than padding them would. */
const PADDED_FROM = 8 * ALIGNMENT;

/** The offset in the slot of each block's place, and then of the end of the last. */
export type Places = readonly number[];

const sparePage = (blockBytes: number): number =>
  blockBytes >= PADDED_FROM && blockBytes % ALIGNMENT === 0 ? ioAddon().pageBytes : 0;

/** The slot that an expert needs if its packed blocks add up to `packedBytes`. */
export function packedSlotBytes({ blockBytes }: ExpertGeometry, packedBytes: number): number {
  const page = sparePage(blockBytes);
  return roundUp(Math.ceil(packedBytes), page || CACHE_LINE_BYTES) + BLOCKS_PER_EXPERT * page;
}

export class SlotLayout {
  readonly fullSlotBytes: number;
  readonly fullPlaces: Places;
  readonly #padding: number;

  /** Unless `keepsPacked`, the reading threads decode packed blocks into their places. */
  constructor(
    private readonly blockBytes: number,
    drives: readonly Drive[],
    private readonly keepsPacked: boolean,
  ) {
    const readsInPlace = ({ path, holder, reserve }: Drive): boolean =>
      !reserve && !isUrl(path) && (keepsPacked || !holder.packed);
    const isUnaligned = drives.some((drive) => !drive.holder.aligned && readsInPlace(drive));
    this.#padding = isUnaligned ? sparePage(blockBytes) : 0;
    this.fullPlaces = Array.from({ length: BLOCKS_PER_EXPERT + 1 }, (_, block) => block * (blockBytes + this.#padding));
    this.fullSlotBytes = roundUp(this.fullPlaces[BLOCKS_PER_EXPERT], CACHE_LINE_BYTES);
  }

  /** The places for packed blocks of these lengths. */
  packedPlaces(lengths: readonly number[]): Places {
    const places = [0];
    let end = 0;
    for (const length of lengths) {
      end += length;
      places.push(roundUp(end, this.#padding || 1) + places.length * this.#padding);
    }
    return places;
  }

  /** The read that brings some blocks of `run` to their places, or undefined if they do not fit there. */
  piece(slot: Slot, places: Places, run: BlockRun, first: number, blocks: number): PlannedPiece | undefined {
    const { blockBytes } = this;
    const offset = blockOffset(run, first, blockBytes);
    const scaleBase = scaleBaseOf(run.scaleBases, first + blocks - 1);
    let length = blocks * blockBytes - (scaleBase < 0 ? 0 : blockBytes / 2);
    let storedBytes: number[] | undefined;
    if (run.packedBytes) {
      storedBytes = [];
      for (let block = first; block < first + blocks; block++)
        storedBytes.push(storedBlockBytes(run, block, blockBytes));
      length = storedBytes.reduce((total, bytes) => total + bytes);
    }
    const unpacks = storedBytes !== undefined && !this.keepsPacked;
    const roomBytes = places[first + blocks] - places[first];
    if (length > roomBytes) return undefined;
    const lead = this.#padding > 0 && !unpacks && offset % 4 === 0 ? offset % this.#padding : 0;
    const at = lead + length <= roomBytes ? lead : 0;
    return {
      file: run.file,
      offset,
      length,
      at,
      inPackedSlot: places === this.fullPlaces ? undefined : places[first] + at,
      blockBytes,
      checksums: checksumsOf(run, first, blocks),
      scaleBase,
      storedBytes,
      unpacks,
      slab: slot.slab,
      roomOffset: slot.offset + places[first],
      roomBytes,
      first,
      blocks,
    };
  }
}
