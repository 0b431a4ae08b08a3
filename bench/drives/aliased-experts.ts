// Stands a small file in for a drive's worth of experts: every expert of a layout is one of the few in the file.
import { open } from 'node:fs/promises';
import { crc32c } from '../../drive-workers/blocks.js';
import { syncDurably } from '../../support/durable.js';
import type { Holder } from '../../drive-workers/holder.js';
import { BLOCKS_PER_EXPERT, expertIndex, type ExpertGeometry } from '../../model/expert-geometry.js';
import { rangesOf } from '../../placement/planner/block-set.js';
import type { Layout } from '../../placement/planner/plan.js';

export interface ExpertFile {
  /** Empty when no bytes are to move. */
  readonly file: string;
  /** For each expert in the file, the checksums of its blocks. */
  readonly checksums: readonly Uint32Array[];
}

export function blockChecksums(expert: Uint8Array): Uint32Array {
  const blockBytes = expert.length / BLOCKS_PER_EXPERT;
  return new Uint32Array(BLOCKS_PER_EXPERT).map((_, block) =>
    crc32c(expert.subarray(block * blockBytes, (block + 1) * blockBytes)),
  );
}

export async function writeExpertFile(file: string, experts: Iterable<Uint8Array>): Promise<ExpertFile> {
  const handle = await open(file, 'wx');
  try {
    const checksums: Uint32Array[] = [];
    for (const expert of experts) {
      checksums.push(blockChecksums(expert));
      await handle.writeFile(expert);
    }
    await syncDurably(handle.fd);
    return { file, checksums };
  } finally {
    await handle.close();
  }
}

/** Holds, as a store would, what `layout` gives to one drive. */
export function aliasedHolder(
  geometry: ExpertGeometry,
  { patterns, patternOf }: Layout,
  drive: number,
  { file, checksums }: ExpertFile,
): Holder {
  const ranges = patterns.map((sets) => rangesOf(sets[drive]));
  return {
    verified: true,
    aligned: true,
    locate(layer, expert) {
      const index = expertIndex(geometry, layer, expert);
      const alias = index % checksums.length;
      return ranges[patternOf[index]].map(({ first, count }) => ({
        firstBlock: first,
        blocks: count,
        file,
        offset: alias * geometry.expertBytes + first * geometry.blockBytes,
        checksums: checksums[alias].subarray(first, first + count),
      }));
    },
  };
}
