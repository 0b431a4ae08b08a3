// Writes one layer of one store. Data goes before the record that names it, so a killed writer leaves no false
// record; after a power cut, the records past the last sync are checked against the data. Calls must not overlap.
import { constants } from 'node:fs';
import { open, readdir, rm, stat, type FileHandle } from 'node:fs/promises';
import { join } from 'node:path';
import writeFileAtomic from 'write-file-atomic';
import { syncDurably } from '../../support/durable.js';
import type { BlockSet } from '../planner/block-set.js';
import { damagedBlocks, recodeScales, selectBlocks, splitExtent, storedBytes, type EncodedExpert } from './extent.js';
import { encodeRecord, indexFileName, LayerIndex, SYNCED_AT, type Extent } from './layer-index.js';
import { indexOwner, readLayerIndex, type FoundStore } from './store.js';

const READ_WRITE = constants.O_RDWR | constants.O_CREAT;

export async function syncFolder(folder: string): Promise<void> {
  const handle = await open(folder, 'r');
  // Some network file systems cannot sync a folder, and have no need to.
  await syncDurably(handle.fd).catch(() => undefined);
  await handle.close();
}

async function writeAll(file: FileHandle, buffers: readonly Uint8Array[], position: number): Promise<void> {
  let { bytesWritten: done } = await file.writev([...buffers], position);
  // A write is cut short when the drive fills up, and the next one says why.
  const whole = done < buffers.reduce((total, { length }) => total + length, 0) ? Buffer.concat(buffers) : undefined;
  while (whole && done < whole.length) {
    done += (await file.write(whole, done, whole.length - done, position + done)).bytesWritten;
  }
}

/** Shorter than the extent if the file is. */
export async function readExtent(file: FileHandle, extent: Extent, blockBytes: number): Promise<Buffer> {
  const bytes = Buffer.allocUnsafe(storedBytes(extent, blockBytes));
  return bytes.subarray(0, (await file.read(bytes, 0, bytes.length, extent.offset)).bytesRead);
}

export class LayerWriter {
  private files?: { readonly data: FileHandle; readonly index: FileHandle };
  private isSaved = true;
  private end = 0;

  private constructor(
    private readonly folder: string,
    private readonly blockBytes: number,
    public index: LayerIndex,
  ) {}

  static async open(store: FoundStore, layer: number): Promise<LayerWriter> {
    const found = await readLayerIndex(store, layer);
    const index = found ?? new LayerIndex(indexOwner(store.manifest, layer), 0);
    const writer = new LayerWriter(store.folder, store.manifest.geometry.blockBytes, index);
    writer.isSaved = found !== undefined;
    if (found) await writer.recover();
    return writer;
  }

  /** The size of the data file. */
  get bytes(): number {
    return this.end;
  }

  /** Stores `blocks`, which are either new or exactly those of the extent that they replace. */
  async write(expert: number, blocks: BlockSet, encoded: EncodedExpert, replaced?: Extent): Promise<number> {
    const { data, index } = await this.openFiles();
    const bytes = storedBytes({ blocks, scaleBases: encoded.scaleBases }, this.blockBytes);
    const offset = replaced && bytes <= storedBytes(replaced, this.blockBytes) ? replaced.offset : this.end;
    await writeAll(data, selectBlocks(encoded.stored, blocks), offset);
    this.end = Math.max(this.end, offset + bytes);
    const record = encodeRecord({ ...encoded, expert, blocks, offset });
    if (!replaced || !record.equals(encodeRecord(replaced))) {
      await writeAll(index, [record], this.index.file.length);
      this.index.append(record);
    }
    return bytes;
  }

  /** Makes all that was written durable, and closes the files until the next write. */
  async sync(): Promise<void> {
    if (!this.files) return;
    const { data, index } = this.files;
    try {
      await syncDurably(data.fd);
      this.index.synced = this.index.records;
      await index.write(this.index.file, SYNCED_AT, 4, SYNCED_AT);
      await syncDurably(index.fd);
    } finally {
      await this.closeFiles();
    }
  }

  /** Copies the blocks to keep into a new data file, switches the index to it in one rename, then drops the old. */
  async compact(keep: (expert: number) => BlockSet, scale4: boolean): Promise<void> {
    const { data } = await this.openFiles();
    const next = new LayerIndex(this.index.owner, this.index.generation + 1);
    const target = await open(join(this.folder, next.dataFileName), 'w');
    let end = 0;
    try {
      for (let expert = 0; expert < this.index.owner.experts; expert += 1) {
        for (const extent of this.index.extents(expert)) {
          const blocks = extent.blocks & keep(expert);
          if (blocks === 0n) continue;
          const stored = splitExtent(extent, await readExtent(data, extent, this.blockBytes), this.blockBytes);
          const scaleBases = scale4 ? recodeScales(stored, extent.scaleBases, this.blockBytes) : extent.scaleBases;
          await writeAll(target, selectBlocks(stored, blocks), end);
          const moved = { ...extent, blocks, scaleBases, offset: end };
          next.append(encodeRecord(moved));
          end += storedBytes(moved, this.blockBytes);
        }
      }
      await syncDurably(target.fd);
    } finally {
      await target.close();
    }
    await this.sync();
    await this.replaceIndex(next);
    this.end = end;
    await this.removeLeftovers(await readdir(this.folder));
  }

  /** Deletes the data files of other generations, and half-written indexes, that a killed writer left. */
  async removeLeftovers(names: readonly string[]): Promise<void> {
    const ours = new RegExp(`^L${this.index.owner.layer}\\.(\\d+\\.blocks|index\\.\\d+)$`);
    for (const name of names) {
      if (ours.test(name) && name !== this.index.dataFileName) await rm(join(this.folder, name), { force: true });
    }
  }

  private async openFiles(): Promise<NonNullable<LayerWriter['files']>> {
    if (this.files) return this.files;
    const data = await open(join(this.folder, this.index.dataFileName), READ_WRITE);
    try {
      if ((await data.stat()).size > this.end) await data.truncate(this.end);
      if (!this.isSaved) await this.replaceIndex(this.index);
      const index = await open(join(this.folder, indexFileName(this.index.owner.layer)), READ_WRITE);
      return (this.files = { data, index });
    } catch (error) {
      await data.close();
      throw error;
    }
  }

  private async closeFiles(): Promise<void> {
    const { files } = this;
    this.files = undefined;
    await Promise.all([files?.data.close(), files?.index.close()]);
  }

  /** Every record of `index` must name data that is durable. */
  private async replaceIndex(index: LayerIndex): Promise<void> {
    index.synced = index.records;
    await writeFileAtomic(join(this.folder, indexFileName(index.owner.layer)), index.file);
    await syncFolder(this.folder);
    this.index = index;
    this.isSaved = true;
  }

  /** Forgets the records whose data is missing, or never reached the medium. */
  private async recover(): Promise<void> {
    const { index, blockBytes } = this;
    const size = (await stat(join(this.folder, index.dataFileName)).catch(() => undefined))?.size ?? 0;
    const endOf = (extent: Extent): number => extent.offset + storedBytes(extent, blockBytes);
    const all = index.allExtents();
    const present = all.filter((extent) => endOf(extent) <= size);
    this.end = present.reduce((end, extent) => Math.max(end, endOf(extent)), 0);
    if (present.length === all.length && index.synced === index.records && !index.isDamaged) return;
    const { data } = await this.openFiles();
    const sound = new LayerIndex(index.owner, index.generation, present.length);
    for (const extent of present) {
      const isUnsynced = extent.record >= index.synced;
      if (isUnsynced && damagedBlocks(extent, await readExtent(data, extent, blockBytes), blockBytes) !== 0n) continue;
      sound.append(encodeRecord(extent));
    }
    await syncDurably(data.fd);
    await this.closeFiles();
    await this.replaceIndex(sound);
  }
}
