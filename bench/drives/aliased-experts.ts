// Stands a small file in for a drive's worth of experts: every expert of a layout is one of the few in the file.
import { open } from 'node:fs/promises';
import { crc32c } from '../../drive-workers/blocks.js';
import { syncDurably } from '../../support/durable.js';
import type { BlockRange } from '../../drive-workers/dispatch/dispatcher.js';
import { blockOffset, isScaleBlock, type BlockRun, type Holder } from '../../drive-workers/holder.js';
import { BLOCKS_PER_EXPERT, expertIndex, type ExpertGeometry } from '../../model/expert-geometry.js';
import { packBlock } from '../../model/packing/blocks.js';
import { rangesOf } from '../../placement/planner/block-set.js';
import type { Layout } from '../../placement/planner/plan.js';

/** A run of all of an expert's blocks. */
export interface StoredExpert extends BlockRun {
  readonly checksums: Uint32Array;
  readonly packedBytes?: Uint32Array;
}

export interface ExpertFile {
  /** Empty when no bytes are to move. */
  readonly file: string;
  readonly experts: readonly StoredExpert[];
  /** The mean length of an expert in the file. */
  readonly storedBytes: number;
}

export function blockChecksums(expert: Uint8Array): Uint32Array {
  const blockBytes = expert.length / BLOCKS_PER_EXPERT;
  return new Uint32Array(BLOCKS_PER_EXPERT).map((_, block) =>
    crc32c(expert.subarray(block * blockBytes, (block + 1) * blockBytes)),
  );
}

/** An expert as a packed store has it. */
export function packExpert(
  expert: Uint8Array,
): { bytes: Uint8Array } & Pick<StoredExpert, 'checksums' | 'packedBytes'> {
  const blockBytes = expert.length / BLOCKS_PER_EXPERT;
  const bytes = new Uint8Array(expert.length);
  const [checksums, packedBytes] = [new Uint32Array(BLOCKS_PER_EXPERT), new Uint32Array(BLOCKS_PER_EXPERT)];
  let end = 0;
  for (let block = 0; block < BLOCKS_PER_EXPERT; block++) {
    const raw = expert.subarray(block * blockBytes, (block + 1) * blockBytes);
    packedBytes[block] = packBlock(raw, isScaleBlock(block), bytes.subarray(end, end + blockBytes));
    if (packedBytes[block] === 0) bytes.set(raw, end);
    checksums[block] = crc32c(bytes.subarray(end, (end += packedBytes[block] || blockBytes)));
  }
  return { bytes: bytes.subarray(0, end), checksums, packedBytes };
}

export async function writeExpertFile(
  file: string,
  contents: Iterable<Uint8Array>,
  { packed = false } = {},
): Promise<ExpertFile> {
  const handle = await open(file, 'wx');
  try {
    const experts: StoredExpert[] = [];
    let offset = 0;
    for (const expert of contents) {
      const { bytes, ...encoding } = packed ? packExpert(expert) : { bytes: expert, checksums: blockChecksums(expert) };
      experts.push({ firstBlock: 0, blocks: BLOCKS_PER_EXPERT, file, offset, ...encoding });
      await handle.writeFile(bytes);
      offset += bytes.length;
    }
    await syncDurably(handle.fd);
    return { file, experts, storedBytes: offset / experts.length };
  } finally {
    await handle.close();
  }
}

/** Some of a whole expert's blocks. */
export function sliceOfExpert(whole: StoredExpert, { first, count }: BlockRange, blockBytes: number): BlockRun {
  return {
    firstBlock: first,
    blocks: count,
    file: whole.file,
    offset: blockOffset(whole, first, blockBytes),
    checksums: whole.checksums.subarray(first, first + count),
    packedBytes: whole.packedBytes?.subarray(first, first + count),
  };
}

/** Holds, as a store would, what `layout` gives to one drive. */
export function aliasedHolder(
  geometry: ExpertGeometry,
  { patterns, patternOf }: Layout,
  drive: number,
  { file, experts }: ExpertFile,
): Holder {
  const ranges = patterns.map((sets) => rangesOf(sets[drive]));
  const packed = experts[0].packedBytes !== undefined;
  return {
    verified: true,
    // Where no bytes move, pieces must land back to back, since that is how the slot has been filled.
    aligned: !packed || file === '',
    packed,
    locate(layer, expert) {
      const index = expertIndex(geometry, layer, expert);
      const whole = experts[index % experts.length];
      return ranges[patternOf[index]].map((range) => sliceOfExpert(whole, range, geometry.blockBytes));
    },
  };
}
