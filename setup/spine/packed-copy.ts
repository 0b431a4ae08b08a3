// The packed copy of a model's spine: made on the first start that packs, and kept so that later starts read less.
// It is only a cache of the released weights. Where it cannot be kept, the indexes alone say how large each packed matrix
// is, and the GPU worker packs while it loads.
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { mayWriteIn } from '../../model/layout.js';
import { PACKED_WEIGHTS_RATIO } from '../../model/packing/weights.js';
import type { Checkpoint, Spine, TensorLocation } from '../../model/types.js';
import { freeBytes } from '../../support/disk-space.js';
import { messageOf } from '../../support/errors.js';
import { unreadable } from '../../support/files.js';
import { deltafinHome } from '../../support/home.js';
import { formatBytes, sum } from '../../support/units.js';
import { dataOf, groupsOf, readIndex, VERSION_FOLDER, type Group, type GroupIndex } from './group-index.js';
import { GroupWriter, hasData, writeIndex } from './group-writer.js';
import { packAndKeep } from './pack-matrix.js';

const PACKED_FOLDER = 'k3-packed-spine.noindex';
/** A smaller spine's copy is not worth a folder among the model's own files. */
const BESIDE_MODEL_FROM_BYTES = 1e9;
/** A cache must not take a drive's last free space. */
const ROOM_FACTOR = 1.1;

export interface PackingOptions {
  /** Counts bytes of BF16, and is called only while there is something to pack. */
  readonly onProgress?: (packedBytes: number, totalBytes: number) => void;
  readonly onWarning: (message: string) => void;
}

/** `folder` is absent when only the index is there. */
interface PackedGroup {
  readonly index: GroupIndex;
  readonly folder?: string;
}

const rawBytes = (groups: readonly Group[]): number =>
  sum(groups.flatMap(({ matrices }) => matrices.map(([, { bytes }]) => bytes)));

/** Changes whenever the released file is written or replaced, as when a damaged shard is fetched again. */
function sourceOf({ file, offset }: TensorLocation): string {
  try {
    const { size, mtimeMs } = statSync(file);
    return `${size} ${Math.floor(mtimeMs)} ${offset}`;
  } catch (error) {
    throw unreadable(file, error);
  }
}

function hasRoom(folder: string, bytes: number): boolean {
  try {
    return freeBytes(folder) >= ROOM_FACTOR * bytes;
  } catch {
    return false;
  }
}

class Packer {
  private readonly reader = new RangeReader();
  private readonly blockBytes: number;
  private readonly beside: string;
  private readonly inHome: string;

  constructor(
    private readonly checkpoint: Checkpoint,
    private readonly options: PackingOptions,
  ) {
    this.blockBytes = expertGeometry(checkpoint.config).blockBytes;
    this.beside = join(checkpoint.root, PACKED_FOLDER, VERSION_FOLDER);
    this.inHome = join(deltafinHome(), PACKED_FOLDER, checkpoint.identity, VERSION_FOLDER);
  }

  async packAll(groups: readonly Group[]): Promise<PackedGroup[]> {
    const found = await Promise.all(groups.map((group) => this.find(group)));
    const unstored = groups.filter((_, at) => found[at]?.folder === undefined);
    let folder = unstored.length > 0 ? await this.chooseFolder(groups, unstored) : undefined;
    const total = rawBytes(folder === undefined ? groups.filter((_, at) => !found[at]) : unstored);
    let done = 0;
    const onPacked = (bytes: number): void => this.options.onProgress?.(Math.min(total, (done += bytes)), total);

    const packed: PackedGroup[] = [];
    for (const [at, group] of groups.entries()) {
      let result = found[at];
      if (folder !== undefined && result?.folder === undefined) {
        const stored = await this.store(group, folder, onPacked);
        if (!stored) folder = undefined;
        result = stored ?? result;
      }
      packed.push(result ?? (await this.measure(group, onPacked)));
    }
    if (folder !== undefined) {
      const bytes = formatBytes(sum(packed.flatMap(({ index }) => index.matrices.map(({ bytes }) => bytes))));
      this.options.onWarning(`a packed copy of the spine (${bytes}) is kept in ${folder}, to make later starts faster`);
    }
    return packed;
  }

  close(): void {
    this.reader.close();
  }

  /** The group as an earlier run packed it from these very files, with its data if any folder has that. */
  private async find(group: Group): Promise<PackedGroup | undefined> {
    const sources = JSON.stringify(group.matrices.map(([name, tensor]) => [name, sourceOf(tensor)]));
    let indexOnly: PackedGroup | undefined;
    for (const folder of [this.beside, this.inHome]) {
      const index = await readIndex(folder, group.name);
      if (index?.blockBytes !== this.blockBytes) continue;
      if (JSON.stringify(index.matrices.map(({ name, source }) => [name, source])) !== sources) continue;
      if (await hasData(folder, dataOf(group.name, index))) return { index, folder };
      indexOnly = { index };
    }
    return indexOnly;
  }

  private async chooseFolder(groups: readonly Group[], unstored: readonly Group[]): Promise<string | undefined> {
    const goesBeside = rawBytes(groups) >= BESIDE_MODEL_FROM_BYTES && (await mayWriteIn(this.checkpoint.root));
    const folders = goesBeside ? [this.beside, this.inHome] : [this.inHome];
    const bytes = PACKED_WEIGHTS_RATIO * rawBytes(unstored);
    const folder = folders.find((candidate) => hasRoom(candidate, bytes));
    if (folder === undefined) this.warnOfNoCopy(folders.join(' or '), `it needs ${formatBytes(bytes)} of free space`);
    return folder;
  }

  /** Resolves to undefined if the folder cannot be written. */
  private async store(group: Group, folder: string, onPacked: (bytes: number) => void) {
    const byAnotherProcess = async (): Promise<PackedGroup | undefined> => {
      const found = await this.find(group);
      return found?.folder === undefined ? undefined : found;
    };
    const earlier = await byAnotherProcess();
    if (earlier) {
      onPacked(rawBytes([group]));
      return earlier;
    }
    try {
      const writer = await GroupWriter.open(folder, group.name);
      try {
        const index = await this.pack(group, onPacked, writer);
        await writer.finish(this.reader, index);
        return { index, folder };
      } finally {
        await writer.close();
      }
    } catch (error) {
      // A process that finishes a group first removes the others' unfinished files.
      const found = await byAnotherProcess();
      if (!found) this.warnOfNoCopy(folder, messageOf(error));
      return found;
    }
  }

  private async measure(group: Group, onPacked: (bytes: number) => void): Promise<PackedGroup> {
    const index = await this.pack(group, onPacked);
    await writeIndex(this.inHome, group.name, index).catch(() => undefined); // Without it, the next start measures again.
    return { index };
  }

  private async pack(group: Group, onPacked: (bytes: number) => void, writer?: GroupWriter): Promise<GroupIndex> {
    const { reader, blockBytes } = this;
    const matrices: GroupIndex['matrices'] = [];
    for (const [name, tensor] of group.matrices) {
      const source = sourceOf(tensor);
      const packed = await packAndKeep(reader, tensor, blockBytes, (bytes) => writer?.append(bytes));
      matrices.push({ name, source, ...packed, firstBlock: 0, blocks: packed.checksums.length });
      onPacked(tensor.bytes);
    }
    return { blockBytes, matrices };
  }

  private warnOfNoCopy(place: string, cause: string): void {
    this.options.onWarning(
      `cannot keep a packed copy of the spine in ${place} (${cause}), so it is packed at every start, and layers ` +
        'that stream from disk stay unpacked',
    );
  }
}

/** The checkpoint's spine, with `packed` set on every matrix that shrinks. Packs whatever has not been packed yet. */
export async function openPackedSpine(checkpoint: Checkpoint, options: PackingOptions): Promise<Spine> {
  const groups = groupsOf(checkpoint.spine);
  const packer = new Packer(checkpoint, options);
  const packedGroups = await packer.packAll(groups).finally(() => packer.close());
  const spine = new Map(checkpoint.spine);
  for (const [at, { index, folder }] of packedGroups.entries()) {
    const { fileName, matrices } = dataOf(groups[at].name, index);
    const file = folder === undefined ? undefined : join(folder, fileName);
    for (const [place, { offset, bytes, checksums }] of matrices.entries()) {
      const [name, tensor] = groups[at].matrices[place];
      const packed = { file, offset, bytes, checksums, blockBytes: index.blockBytes };
      if (bytes > 0) spine.set(name, { ...tensor, packed });
    }
  }
  return spine;
}
