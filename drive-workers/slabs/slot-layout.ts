// Where in a slot each block lands, and the file reads that bring a range of blocks there.
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { roundUp } from '../../support/units.js';
import type { BlockRange } from '../dispatch/dispatcher.js';
import type { PlannedRead } from '../drive-protocol.js';
import type { LandedPiece } from '../expert-supply.js';
import { ALIGNMENT, blockOffset, isUrl, scaleBaseOf, type BlockRun, type Drive } from '../holder.js';
import { ioAddon } from '../sources/io-addon.js';
import type { Slot } from './slot-pool.js';

const CACHE_LINE_BYTES = 64;
/** Smaller blocks are copied into place by the reading thread, which costs less than padding them would. */
const PADDED_FROM = 8 * ALIGNMENT;

export interface PlannedPiece extends PlannedRead {
  readonly first: number;
  readonly blocks: number;
  /** The checksums that the reading thread checks. */
  checksums: readonly number[] | undefined;
  unchecked: LandedPiece['unchecked'];
}

export const landedPiece = ({ slab, roomOffset, at, blocks, unchecked }: PlannedPiece): LandedPiece => ({
  slab,
  offset: roomOffset + at,
  blocks,
  unchecked,
});

/**
 * A direct read of unaligned bytes covers one page more than they do. So when a drive holds unaligned experts, each
 * block has a spare page, and any piece finds room at the place of its first block. Otherwise pieces abut.
 */
export class SlotLayout {
  readonly slotBytes: number;
  readonly #padding: number;

  constructor(
    private readonly blockBytes: number,
    drives: readonly Drive[],
  ) {
    const isUnaligned = drives.some(({ path, holder, reserve }) => !holder.aligned && !reserve && !isUrl(path));
    const isPadded = isUnaligned && blockBytes >= PADDED_FROM && blockBytes % ALIGNMENT === 0;
    this.#padding = isPadded ? ioAddon().pageBytes : 0;
    this.slotBytes = roundUp(BLOCKS_PER_EXPERT * (blockBytes + this.#padding), CACHE_LINE_BYTES);
  }

  /** The reads that bring `range` into `slot`, or undefined when `runs` lack one of its blocks. */
  plan(runs: readonly BlockRun[], range: BlockRange, slot: Slot, mostBlocks = Infinity): PlannedPiece[] | undefined {
    const pieces: PlannedPiece[] = [];
    const end = range.first + range.count;
    for (let first = range.first; first < end;) {
      const run = runs.find(({ firstBlock, blocks }) => firstBlock <= first && first < firstBlock + blocks);
      if (!run) return undefined;
      const stop = Math.min(end, run.firstBlock + run.blocks, first + mostBlocks);
      // A recoded block doubles in size where it lies, so it ends its piece.
      let last = first;
      while (last + 1 < stop && scaleBaseOf(run.scaleBases, last) < 0) last += 1;
      pieces.push(this.#piece(run, first, last + 1 - first, slot));
      first = last + 1;
    }
    return pieces;
  }

  /** An expert's pieces in block order, with neighbours joined. */
  join(planned: readonly PlannedPiece[]): LandedPiece[] {
    const pieces: LandedPiece[] = [];
    for (const piece of planned.toSorted((a, b) => a.first - b.first).map(landedPiece)) {
      const last = pieces.at(-1);
      const touches = last !== undefined && last.offset + last.blocks * this.blockBytes === piece.offset;
      if (!touches || !last.unchecked !== !piece.unchecked) {
        pieces.push(piece);
        continue;
      }
      const unchecked = last.unchecked?.concat(piece.unchecked ?? []);
      pieces[pieces.length - 1] = {
        slab: last.slab,
        offset: last.offset,
        blocks: last.blocks + piece.blocks,
        unchecked,
      };
    }
    return pieces;
  }

  #piece(run: BlockRun, first: number, blocks: number, slot: Slot): PlannedPiece {
    const { blockBytes } = this;
    const { file, checksums } = run;
    const stride = blockBytes + this.#padding;
    const offset = blockOffset(run, first, blockBytes);
    const scaleBase = scaleBaseOf(run.scaleBases, first + blocks - 1);
    return {
      file,
      offset,
      length: blocks * blockBytes - (scaleBase < 0 ? 0 : blockBytes / 2),
      at: this.#padding > 0 && offset % 4 === 0 ? offset % this.#padding : 0,
      blockBytes,
      checksums: checksums && Array.from({ length: blocks }, (_, block) => checksums[first - run.firstBlock + block]),
      unchecked: undefined,
      scaleBase,
      slab: slot.slab,
      roomOffset: slot.offset + first * stride,
      roomBytes: blocks * stride,
      first,
      blocks,
    };
  }
}
