// What a drive holds of each expert, and how those bytes lie in its files.
import { roundUp } from '../support/units.js';

/** Offsets and addresses that are multiples of this suit direct reads on every platform. */
export const ALIGNMENT = 16384;

const BLOCKS_PER_MATRIX = 17;

/** Consecutive blocks of one expert, stored back to back. */
export interface BlockRun {
  readonly firstBlock: number;
  readonly blocks: number;
  /** An absolute path, or an http(s) URL. */
  readonly file: string;
  readonly offset: number;
  /**
   * One CRC32C per block of the run. It covers a packed block as stored, and any other as released, so it also checks
   * that scale4 was restored.
   */
  readonly checksums?: ArrayLike<number>;
  /**
   * One entry per matrix (w1, w2, w3). A value from 0 to 255 says that its scale block is stored as scale4: each
   * byte's excess over that value, two to a byte, the even one in the low nibble. -1 says that it is raw.
   */
  readonly scaleBases?: ArrayLike<number>;
  /**
   * Makes it a packed run, which has checksums and no scale4: each block's length in the file, a multiple of 16, or 0
   * for a block that did not shrink and is stored raw. Every holder packs a block to the same bytes.
   */
  readonly packedBytes?: ArrayLike<number>;
}

export interface Holder {
  /** Whether every run has checksums. */
  readonly verified: boolean;
  /** Whether every block starts at a multiple of ALIGNMENT, if the block size is one. Pieces then land joined. */
  readonly aligned: boolean;
  /** Whether some runs may be packed. */
  readonly packed?: boolean;
  /** Disjoint runs, or none. It is asked afresh for every read, on the coordinator's thread, so it must not block. */
  locate(layer: number, expert: number): readonly BlockRun[];
  /** Called when a read has failed, in case the layer's files have been rewritten. It never rejects. */
  refresh?(layer: number): Promise<void>;
}

/** What a drive holds of the spine. A matrix is cut into blocks of an expert's block size, of which the last is short. */
export interface SpineHolder {
  /** Whether every run has checksums. */
  readonly verified: boolean;
  /** Disjoint runs of one part. Part p is the matrix's blocks 51p to 51p + 50, which its runs number from 0. */
  locate(matrix: number, part: number): readonly BlockRun[];
}

export interface SpineCopy {
  /** The folder that it lies in, or the path of the drive that has it. */
  readonly path: string;
  readonly holder: SpineHolder;
}

export interface Drive {
  /** The path or URL that warnings and statistics name. */
  readonly path: string;
  readonly holder: Holder;
  /** Bytes a second: `rate` is what the drive is expected to deliver, and `limit` the most that it is asked for. */
  readonly rate?: number;
  readonly limit?: number;
  /** A reserve serves only the blocks that no other healthy drive holds. */
  readonly reserve?: boolean;
  /** Replaces drive-workers/drive-thread.js. The module calls `serveDrive`, and finds `settings` in its task. */
  readonly thread?: { readonly module: string; readonly settings: unknown };
  /** Is handed each whole expert that this drive helped to read. The bytes stay valid until it settles. */
  keep?(layer: number, expert: number, pieces: readonly Uint8Array[]): Promise<void>;
}

export const isUrl = (location: string): boolean => /^https?:\/\//i.test(location);

export const isScaleBlock = (block: number): boolean => (block + 1) % BLOCKS_PER_MATRIX === 0;

/** The base of a block that is stored as scale4, or -1. */
export function scaleBaseOf(scaleBases: BlockRun['scaleBases'], block: number): number {
  const matrix = (block + 1) / BLOCKS_PER_MATRIX - 1;
  return scaleBases && Number.isInteger(matrix) ? scaleBases[matrix] : -1;
}

/** The room that a scale4 block takes in a file. It is padded where that keeps the next block aligned. */
export function recodedBlockBytes(blockBytes: number): number {
  return blockBytes % ALIGNMENT === 0 ? roundUp(blockBytes / 2, ALIGNMENT) : blockBytes / 2;
}

/** The room that one of the run's blocks takes in its file. */
export function storedBlockBytes(run: BlockRun, block: number, blockBytes: number): number {
  if (run.packedBytes) return run.packedBytes[block - run.firstBlock] || blockBytes;
  return scaleBaseOf(run.scaleBases, block) < 0 ? blockBytes : recodedBlockBytes(blockBytes);
}

/** Where a block of the run starts in its file; for the block after its last, where the run ends. */
export function blockOffset(run: BlockRun, block: number, blockBytes: number): number {
  let offset = run.offset;
  for (let earlier = run.firstBlock; earlier < block; earlier++) offset += storedBlockBytes(run, earlier, blockBytes);
  return offset;
}
