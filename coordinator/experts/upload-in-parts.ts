// Latency trick: a layer's last experts go to a discrete GPU piece by piece, as their reads end.
//
// Uploading a whole expert after the layer's last read takes 0.32 ms at 55 GB/s, during which every drive is idle.
// In parts only each drive's last 2 MB is left, which saves about 0.2 ms a layer.
import type { ExpertRead, LandedPiece } from '../../drive-workers/expert-supply.js';
import { EXPERTS_IN_PARTS } from '../../gpu-worker/experts/landing-board.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';

/** Large enough for a drive's full rate, and small enough that little is left to upload when the last has landed. */
const PART_BYTES = 2e6;

/** Experts land in the order in which they were asked for, so the last of `asked` are the ones to upload in parts. */
export const chooseForParts = (asked: Iterable<number>): number[] => [...asked].slice(-EXPERTS_IN_PARTS);

/**
 * Passes each of `read`'s pieces to `post` as it lands. Once the expert has landed, the function that this returns
 * tells which of its pieces are still to be posted: none, or all of them if a fault ended the reports.
 */
export function postInParts(
  read: ExpertRead,
  post: (piece: LandedPiece, firstBlock: number) => void,
): (pieces: readonly LandedPiece[]) => readonly LandedPiece[] {
  let blocksPosted = 0;
  read.follow(PART_BYTES, (piece, firstBlock) => {
    blocksPosted += piece.blocks;
    post(piece, firstBlock);
  });
  return (pieces) => (blocksPosted === BLOCKS_PER_EXPERT ? [] : pieces);
}
