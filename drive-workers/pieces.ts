// Cuts a range of blocks into the file reads that bring it from one drive, and joins what has landed.
import type { BlockRange } from './dispatch/dispatcher.js';
import type { PlannedRead } from './drive-protocol.js';
import type { LandedPiece } from './expert-supply.js';
import { scaleBaseOf, type BlockRun } from './holder.js';

export interface PlannedPiece extends PlannedRead {
  readonly first: number;
  readonly blocks: number;
  /** The checksums that the reading thread checks. */
  checksums: readonly number[] | undefined;
  unchecked?: LandedPiece['unchecked'];
  readonly inPackedSlot?: number;
}

/** Plans the read of some blocks of one run, or returns undefined if they have no room. */
export type PlanPiece = (run: BlockRun, first: number, blocks: number) => PlannedPiece | undefined;

/** The reads that bring `range`, or undefined when `runs` lack one of its blocks. */
export function cutIntoPieces(
  runs: readonly BlockRun[],
  range: BlockRange,
  mostBlocks: number,
  planPiece: PlanPiece,
): PlannedPiece[] | undefined {
  const pieces: PlannedPiece[] = [];
  const end = range.first + range.count;
  for (let first = range.first; first < end;) {
    const run = runs.find(({ firstBlock, blocks }) => firstBlock <= first && first < firstBlock + blocks);
    if (!run) return undefined;
    const stop = Math.min(end, run.firstBlock + run.blocks, first + mostBlocks);
    // A scale4 block doubles in size where it lies, so it ends its piece.
    let last = first;
    while (last + 1 < stop && scaleBaseOf(run.scaleBases, last) < 0) last += 1;
    const piece = planPiece(run, first, last + 1 - first);
    if (!piece) return undefined;
    pieces.push(piece);
    first = last + 1;
  }
  return pieces;
}

export function checksumsOf({ checksums, firstBlock }: BlockRun, first: number, blocks: number): number[] | undefined {
  if (!checksums) return undefined;
  const chosen: number[] = [];
  for (let block = first; block < first + blocks; block++) chosen.push(checksums[block - firstBlock]);
  return chosen;
}

export const rangesOfRuns = (runs: readonly BlockRun[]): BlockRange[] =>
  runs.map(({ firstBlock, blocks }) => ({ first: firstBlock, count: blocks }));

export const landedPiece = (piece: PlannedPiece): LandedPiece => ({
  slab: piece.slab,
  offset: piece.roomOffset + piece.at,
  blocks: piece.blocks,
  unchecked: piece.unchecked,
  storedBytes: piece.unpacks ? undefined : piece.storedBytes,
  inPackedSlot: piece.inPackedSlot,
});

/** An expert's pieces in block order, with raw neighbours joined. */
export function joinPieces(planned: readonly PlannedPiece[], blockBytes: number): LandedPiece[] {
  const pieces: LandedPiece[] = [];
  for (const piece of planned.toSorted((a, b) => a.first - b.first).map(landedPiece)) {
    const last = pieces.at(-1);
    const touches = last !== undefined && last.offset + last.blocks * blockBytes === piece.offset;
    if (!touches || last.storedBytes || piece.storedBytes || !last.unchecked !== !piece.unchecked) {
      pieces.push(piece);
      continue;
    }
    const unchecked = last.unchecked?.concat(piece.unchecked ?? []);
    pieces[pieces.length - 1] = { slab: last.slab, offset: last.offset, blocks: last.blocks + piece.blocks, unchecked };
  }
  return pieces;
}
