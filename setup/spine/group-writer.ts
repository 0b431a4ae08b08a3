// Writes one group of a packed spine. The data gets its name only after it has been read back and checked, and the
// index follows it, so a kill or a full disk leaves the earlier state. No lock is needed: packing is deterministic, so
// two processes that race write the same bytes.
import { randomBytes } from 'node:crypto';
import { open, readdir, rename, rm, stat, type FileHandle } from 'node:fs/promises';
import { join } from 'node:path';
import { ALIGNMENT } from '../../drive-workers/holder.js';
import type { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { matchesChecksums, withScratch } from '../../gpu-worker/weights/matrix-packer.js';
import { replaceFile, syncDurably } from '../../support/durable.js';
import { UserError } from '../../support/errors.js';
import { mkdirWithParents } from '../../support/files.js';
import { roundUp } from '../../support/units.js';
import { dataOf, encodeIndex, indexFileName, type GroupData, type GroupIndex } from './group-index.js';

const CHECKED_AT_ONCE_BYTES = 64 << 20;

export async function hasData(folder: string, { fileName, fileBytes }: GroupData): Promise<boolean> {
  return (await stat(join(folder, fileName)).catch(() => undefined))?.size === fileBytes;
}

/** Whether every held block in `file` matches its checksum. The reads bypass the page cache. */
export function isSoundData(reader: RangeReader, file: string, { matrices }: GroupData, blockBytes: number) {
  const step = roundUp(CHECKED_AT_ONCE_BYTES, blockBytes);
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

export async function writeIndex(folder: string, group: string, index: GroupIndex): Promise<void> {
  mkdirWithParents(folder);
  await replaceFile(join(folder, indexFileName(group)), encodeIndex(index));
}

export class GroupWriter {
  private constructor(
    private readonly folder: string,
    private readonly group: string,
    private readonly partial: string,
    private readonly file: FileHandle,
  ) {}

  static async open(folder: string, group: string): Promise<GroupWriter> {
    mkdirWithParents(folder);
    const partial = join(folder, `${group}.${randomBytes(6).toString('hex')}.part`);
    return new GroupWriter(folder, group, partial, await open(partial, 'wx'));
  }

  /** The held blocks of the next matrix. */
  async append(bytes: Uint8Array): Promise<void> {
    await this.file.appendFile(bytes);
    await this.file.appendFile(new Uint8Array(roundUp(bytes.length, ALIGNMENT) - bytes.length));
  }

  /** Puts the group in place, then removes its older data and whatever killed writers left of it. */
  async finish(reader: RangeReader, index: GroupIndex): Promise<void> {
    const { folder, group, partial } = this;
    const data = dataOf(group, index);
    await syncDurably(this.file.fd);
    if (!(await isSoundData(reader, partial, data, index.blockBytes))) {
      throw new UserError('what was written there did not read back the same');
    }
    await rename(partial, join(folder, data.fileName));
    await writeIndex(folder, group, index);
    const isLeftOver = (name: string): boolean =>
      name.startsWith(`${group}.`) && /\.(bin|part)$/.test(name) && name !== data.fileName;
    for (const name of (await readdir(folder)).filter(isLeftOver)) await rm(join(folder, name), { force: true });
  }

  /** Call this whether or not the group was finished. */
  async close(): Promise<void> {
    await this.file.close().finally(() => rm(this.partial, { force: true }));
  }
}
