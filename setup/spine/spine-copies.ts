// Finds every place that streamed layers can be read from: the spine's own files, and the drives' shares of it.
import pLimit from 'p-limit';
import { copiesInPlace, spineHolder, type HeldBlocks } from '../../coordinator/memory/spine-holder.js';
import type { SpineCopy } from '../../drive-workers/holder.js';
import { childOf } from '../../drive-workers/sources/read-location.js';
import { asStreamed, isPacked } from '../../model/spine-packing.js';
import type { Spine } from '../../model/types.js';
import { storeFolderIn } from '../../placement/store/store.js';
import { dataOf, groupsOf, isSamePacking, readIndex, VERSION_FOLDER } from './group-index.js';

const PARALLEL_INDEX_READS = 8;

export const shareFolderIn = (storeFolder: string): string => childOf(childOf(storeFolder, 'spine'), VERSION_FOLDER);

/** A matrix of a share counts only if its checksums are those of the packed copy, so a stale share is never read. */
async function findShare(spine: Spine, path: string, blockBytes: number): Promise<SpineCopy[]> {
  const folder = shareFolderIn(storeFolderIn(path));
  const groups = groupsOf(spine);
  if (!(await readIndex(folder, groups[0].name))) return [];
  const held = new Map<string, HeldBlocks>();
  await pLimit(PARALLEL_INDEX_READS).map(groups, async ({ name: group }) => {
    const index = await readIndex(folder, group);
    if (index?.blockBytes !== blockBytes) return;
    const { fileName, matrices } = dataOf(group, index);
    for (const matrix of matrices) {
      const tensor = spine.get(matrix.name);
      const packed = tensor && asStreamed(tensor).packed;
      if (packed && isSamePacking(packed, matrix))
        held.set(matrix.name, { ...matrix, file: childOf(folder, fileName) });
    }
  });
  return held.size > 0 ? [{ path, holder: spineHolder(spine, blockBytes, (name) => held.get(name)) }] : [];
}

/** `drivePaths` are the paths and URLs of the drives that hold the experts. */
export async function findSpineCopies(
  spine: Spine,
  drivePaths: readonly string[],
  blockBytes: number,
): Promise<SpineCopy[]> {
  const shares = isPacked(spine) ? await Promise.all(drivePaths.map((path) => findShare(spine, path, blockBytes))) : [];
  return [...shares.flat(), ...copiesInPlace(spine, blockBytes)];
}
