// Writes one group of a packed spine. The data gets its name only after it has been read back and checked, and the
// index follows it, so a kill or a full disk leaves the earlier state. No lock is needed: packing is deterministic, so
// two processes that race write the same bytes.
import { randomBytes } from 'node:crypto';
import { open, readdir, stat, type FileHandle } from 'node:fs/promises';
import { join } from 'node:path';
import { ALIGNMENT } from '../../drive-workers/holder.js';
import type { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { matchesChecksums, withScratch } from '../../gpu-worker/weights/matrix-packer.js';
import { disk, replaceFile } from '../../support/durable.js';
import { UserError } from '../../support/errors.js';
import { mkdirWithParents } from '../../support/files.js';
import { roundUp } from '../../support/units.js';
import { dataOf, encodeIndex, indexFileName, type GroupData, type GroupIndex } from './group-index.js';

/** How much is written, or read back, at once. */
const PIECE_BYTES = 64 << 20;

export async function hasData(folder: string, { fileName, fileBytes }: GroupData): Promise<boolean> {
  return (await stat(join(folder, fileName)).catch(() => undefined))?.size === fileBytes;
}

/** Whether every held block in `file` matches its checksum. The reads bypass the page cache. */
export function isSoundData(
  reader: RangeReader,
  file: string,
  { matrices }: GroupData,
  blockBytes: number,
): Promise<boolean> {
  const step = roundUp(PIECE_BYTES, blockBytes);
  return withScratch(step, async (scratch): Promise<boolean> => {
    for (const { offset, heldBytes, firstBlock, checksums } of matrices) {
      for (let from = 0; from < heldBytes; from += step) {
        const length = Math.min(step, heldBytes - from);
        const lead = await reader.read(file, offset + from, length, scratch);
        const bytes = scratch.subarray(lead, lead + length);
        if (!matchesChecksums({ checksums, blockBytes }, bytes, firstBlock + from / blockBytes)) return false;
      }
    }
    return true;
  }).catch(() => false);
}

/** Each writer has names of its own for its unfinished files. */
const partialName = (folder: string, group: string): string =>
  join(folder, `${group}.${randomBytes(6).toString('hex')}.part`);

export async function writeIndex(folder: string, group: string, index: GroupIndex): Promise<void> {
  mkdirWithParents(folder);
  const partial = partialName(folder, group);
  await replaceFile(partial, encodeIndex(index));
  await disk.rename(partial, join(folder, indexFileName(group)));
}

export class GroupWriter {
  private written = 0;

  private constructor(
    private readonly folder: string,
    private readonly group: string,
    private readonly partial: string,
    private readonly file: FileHandle,
  ) {}

  static async open(folder: string, group: string): Promise<GroupWriter> {
    mkdirWithParents(folder);
    const partial = partialName(folder, group);
    return new GroupWriter(folder, group, partial, await open(partial, 'wx'));
  }

  /** The held blocks of the next matrix. */
  async append(bytes: Uint8Array): Promise<void> {
    const padded = [bytes, new Uint8Array(roundUp(bytes.length, ALIGNMENT) - bytes.length)];
    for (const part of padded) {
      for (let done = 0; done < part.length; done += PIECE_BYTES) {
        await disk.write(this.file, [part.subarray(done, done + PIECE_BYTES)], this.written + done);
      }
      this.written += part.length;
    }
  }

  /** Puts the group in place, then removes its older data and whatever killed writers left of it. */
  async finish(reader: RangeReader, index: GroupIndex): Promise<void> {
    const { folder, group, partial } = this;
    const data = dataOf(group, index);
    await disk.sync(this.file);
    if (!(await isSoundData(reader, partial, data, index.blockBytes))) {
      throw new UserError('what was written there did not read back the same');
    }
    await disk.rename(partial, join(folder, data.fileName));
    await writeIndex(folder, group, index);
    const isLeftOver = (name: string): boolean =>
      name.startsWith(`${group}.`) && /\.(bin|part)$/.test(name) && name !== data.fileName;
    for (const name of (await readdir(folder)).filter(isLeftOver)) await disk.remove(join(folder, name));
  }

  /** Call this whether or not the group was finished. */
  async close(): Promise<void> {
    await this.file.close().finally(() => disk.remove(this.partial));
  }
}
