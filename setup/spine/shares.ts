// Lays the packed spine out on a plan's drives, so that streamed layers come from all of them at once. A drive's share
// is a run of each matrix's blocks, in proportion to its rate. The whole packed copy, and behind that the released
// weights, hold everything too, so a share may be rewritten or lost at any time.
import { join } from 'node:path';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { withScratch } from '../../gpu-worker/weights/matrix-packer.js';
import { MatrixReader } from '../../gpu-worker/weights/matrix-reader.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { asStreamed, isPacked, nominalSpine, withEstimatedPacking } from '../../model/spine-packing.js';
import type { Checkpoint, K3Config, Spine } from '../../model/types.js';
import { bytesOnDisk, freeBytes } from '../../support/disk-space.js';
import { messageOf } from '../../support/errors.js';
import { formatBytes, sum } from '../../support/units.js';
import { dataOf, groupsOf, readIndex, type Group, type GroupIndex } from './group-index.js';
import { GroupWriter, isSoundData } from './group-writer.js';
import { openPackedSpine, type PackingOptions } from './packed-copy.js';
import { shareFolderIn } from './spine-copies.js';

export interface ShareDrive {
  /** Its store's own folder. */
  readonly folder: string;
  /** Bytes a second. */
  readonly rate: number;
  /** The most that its share may take, where the plan limits the drive's capacity. */
  readonly room?: number;
}

/** Where a share starts and ends, as fractions of every matrix. */
interface Share {
  readonly folder: string;
  readonly from: number;
  readonly to: number;
}

/** About what a drive needs for that fraction of the spine. */
export const spineShareBytes = (config: K3Config, fraction: number): number =>
  Math.ceil(fraction * sum([...withEstimatedPacking(nominalSpine(config)).values()].map((t) => t.packed?.bytes ?? 0)));

/** Divides the spine among the drives that have room for their part. */
function divide(config: K3Config, drives: readonly ShareDrive[], onWarning: PackingOptions['onWarning']): Share[] {
  const weights = drives.map(({ rate }) => (drives.every((drive) => drive.rate > 0) ? rate : 1));
  const edge = (at: number): number => sum(weights.slice(0, at)) / sum(weights);
  const shares = drives.map(({ folder }, at) => ({ folder: shareFolderIn(folder), from: edge(at), to: edge(at + 1) }));
  for (const [at, { folder, from, to }] of shares.entries()) {
    const bytes = spineShareBytes(config, to - from);
    if (bytes <= Math.min(drives[at].room ?? Infinity, freeBytes(folder) + bytesOnDisk(folder))) continue;
    onWarning(`${drives[at].folder} has no room for its ${formatBytes(bytes)} of the spine, so it gets none`);
    return divide(config, drives.toSpliced(at, 1), onWarning);
  }
  return shares;
}

function indexOfShare({ matrices }: Group, { from, to }: Share, blockBytes: number): GroupIndex {
  return {
    blockBytes,
    matrices: matrices.map(([name, { packed }]) => {
      const { bytes = 0, checksums = new Uint32Array() } = packed ?? {};
      const [firstBlock, end] = [from, to].map((fraction) => Math.round(fraction * checksums.length));
      return { name, source: '', bytes, checksums, firstBlock, blocks: end - firstBlock };
    }),
  };
}

/** The group's index, if its data is all there and sound. */
async function checkGroup(reader: RangeReader, folder: string, group: string): Promise<GroupIndex | undefined> {
  const index = await readIndex(folder, group);
  if (!index) return undefined;
  const data = dataOf(group, index);
  return (await isSoundData(reader, join(folder, data.fileName), data, index.blockBytes)) ? index : undefined;
}

/** Writes one group of a share, unless it is there and sound. */
async function writeGroup(
  reader: RangeReader,
  matrices: MatrixReader,
  group: Group,
  folder: string,
  index: GroupIndex,
) {
  const data = dataOf(group.name, index);
  const found = await checkGroup(reader, folder, group.name);
  if (found && dataOf(group.name, found).fileName === data.fileName) return;
  const writer = await GroupWriter.open(folder, group.name);
  try {
    for (const [at, { bytes, firstBlock, heldBytes }] of data.matrices.entries()) {
      if (heldBytes === 0) continue;
      const [[, tensor], from] = [group.matrices[at], firstBlock * index.blockBytes];
      await withScratch(bytes, async (scratch) => {
        const lead = await matrices.readPart(tensor, from, heldBytes, scratch);
        if (lead === undefined) await matrices.repack(tensor, scratch);
        await writer.append(scratch.subarray(lead ?? from).subarray(0, heldBytes));
      });
    }
    await writer.finish(reader, index);
  } finally {
    await writer.close();
  }
}

async function writeShares(spine: Spine, shares: readonly Share[], blockBytes: number, options: PackingOptions) {
  const groups = groupsOf(spine);
  const total = sum([...spine.values()].map(({ packed }) => packed?.bytes ?? 0));
  let done = 0;
  const write = async (share: Share): Promise<void> => {
    const reader = new RangeReader();
    const matrices = new MatrixReader(reader, options.onWarning);
    try {
      for (const group of groups) {
        const index = indexOfShare(group, share, blockBytes);
        await writeGroup(reader, matrices, group, share.folder, index);
        done += sum(dataOf(group.name, index).matrices.map(({ heldBytes }) => heldBytes));
        options.onProgress?.(done, total);
      }
    } catch (error) {
      options.onWarning(`cannot write the spine’s share in ${share.folder} (${messageOf(error)}); it runs without it`);
    } finally {
      reader.close();
    }
  };
  await Promise.all(shares.map(write));
}

/** Packs the spine if need be, and gives each drive its share. What is already there and sound is left alone. */
export async function layOutSpine(
  checkpoint: Checkpoint,
  drives: readonly ShareDrive[],
  options: PackingOptions,
): Promise<void> {
  const { config } = checkpoint;
  const shares = divide(config, drives, options.onWarning);
  if (shares.length === 0) return;
  const packed = await openPackedSpine(checkpoint, options);
  const streamed = new Map([...packed].map(([name, tensor]) => [name, asStreamed(tensor)]));
  if (isPacked(streamed)) await writeShares(streamed, shares, expertGeometry(config).blockBytes, options);
}

/** Reads all of the share in a store's folder. `layOutSpine` mends one that is not sound. */
export async function checkSpineShare(
  { spine }: Checkpoint,
  storeFolder: string,
): Promise<'sound' | 'damaged' | 'missing'> {
  const folder = shareFolderIn(storeFolder);
  if (bytesOnDisk(folder) === 0) return 'missing';
  const reader = new RangeReader();
  try {
    for (const { name } of groupsOf(spine)) if (!(await checkGroup(reader, folder, name))) return 'damaged';
    return 'sound';
  } finally {
    reader.close();
  }
}
