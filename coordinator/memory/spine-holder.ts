// Tells the dispatcher where a drive holds the spine's matrices, in parts of at most an expert's number of blocks.
import { dirname } from 'node:path';
import type { BlockRun, SpineCopy, SpineHolder } from '../../drive-workers/holder.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { asStreamed } from '../../model/spine-packing.js';
import { isMultiplied } from '../../model/spine-tensors.js';
import type { Spine, TensorLocation } from '../../model/types.js';

/** Consecutive blocks of one matrix, which lie back to back in a file from `offset` on. */
export interface HeldBlocks {
  readonly file: string;
  readonly offset: number;
  readonly firstBlock: number;
  readonly blocks: number;
  /** Of all the matrix's blocks, held here or not. */
  readonly checksums?: Uint32Array;
}

/** `held` is asked once for each tensor. The dispatcher knows a matrix by its place in the spine. */
export function spineHolder(
  spine: Spine,
  blockBytes: number,
  held: (name: string, tensor: TensorLocation) => HeldBlocks | undefined,
): SpineHolder {
  const matrices = [...spine].map(([name, tensor]) => held(name, tensor));
  return {
    verified: matrices.every((blocks) => !blocks || blocks.checksums),
    locate(matrix, part): BlockRun[] {
      const blocks = matrices.at(matrix);
      if (!blocks) return [];
      const start = part * BLOCKS_PER_EXPERT;
      const first = Math.max(start, blocks.firstBlock);
      const end = Math.min(start + BLOCKS_PER_EXPERT, blocks.firstBlock + blocks.blocks);
      if (end <= first) return [];
      const offset = blocks.offset + (first - blocks.firstBlock) * blockBytes;
      const checksums = blocks.checksums?.subarray(first, end);
      return [{ file: blocks.file, offset, firstBlock: first - start, blocks: end - first, checksums }];
    },
  };
}

/** All of a matrix, where it is streamed from: its packed copy, or else the released file. */
function wholeMatrix(name: string, tensor: TensorLocation, blockBytes: number): HeldBlocks | undefined {
  if (tensor.dtype !== 'I8' && !isMultiplied(name, tensor)) return undefined;
  const { packed } = asStreamed(tensor);
  const { file = tensor.file, offset, bytes } = packed ?? tensor;
  return { file, offset, firstBlock: 0, blocks: Math.ceil(bytes / blockBytes), checksums: packed?.checksums };
}

export const wholeSpineHolder = (spine: Spine, blockBytes: number): SpineHolder =>
  spineHolder(spine, blockBytes, (name, tensor) => wholeMatrix(name, tensor, blockBytes));

/** One copy for each folder that the spine's matrices lie in, since those may be on different drives. */
export function copiesInPlace(spine: Spine, blockBytes: number): SpineCopy[] {
  const matrices = new Map([...spine].map(([name, tensor]) => [name, wholeMatrix(name, tensor, blockBytes)]));
  const folders = new Set([...matrices.values()].flatMap((blocks) => (blocks ? dirname(blocks.file) : [])));
  return [...folders].map((path) => ({
    path,
    holder: spineHolder(spine, blockBytes, (name) => {
      const blocks = matrices.get(name);
      return blocks && dirname(blocks.file) === path ? blocks : undefined;
    }),
  }));
}
