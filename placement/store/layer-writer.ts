// Writes one layer of one store. Data goes before the record that names it, so a killed writer leaves no false
// record; after a power cut, the records past the last sync are checked against the data. Calls must not overlap.
import { constants } from 'node:fs';
import { open, type FileHandle } from 'node:fs/promises';
import { join } from 'node:path';
import { roundUp, sum } from '../../support/units.js';
import type { EncodedBlocks } from './block-codec.js';
import type { BlockReader } from './block-reader.js';
import { disk, replaceFile, syncFolder } from '../../support/durable.js';
import { extentAlignment, extentEnd, narrowExtent } from './extent.js';
import { dataFileName, encodeRecord, indexFileName, LayerIndex, SYNCED_AT } from './layer-index.js';
import { fileBytes, recheckIndex, salvageIndex } from './layer-recovery.js';
import type { FoundStore } from './store.js';

const READ_WRITE = constants.O_RDWR | constants.O_CREAT;

export interface FoundLayer {
  readonly layer: number;
  /** The layer's index, unless it has none or its header is damaged. */
  readonly index: LayerIndex | undefined;
  /** The generations of all of the layer's data files. */
  readonly generations: readonly number[];
  /** Whether the layer is to be packed if it has to start empty. */
  readonly startsPacked: boolean;
}

export class LayerWriter {
  /** The size of the data file. */
  bytes = 0;
  private files?: { readonly data: FileHandle; readonly index: FileHandle };
  private isSaved = false;
  private readonly blockBytes: number;

  private constructor(
    private readonly store: FoundStore,
    public index: LayerIndex,
    private generations: readonly number[],
  ) {
    this.blockBytes = store.manifest.geometry.blockBytes;
  }

  static async open(store: FoundStore, found: FoundLayer, reader: BlockReader): Promise<LayerWriter> {
    const { layer, generations, startsPacked } = found;
    const { id: storeId, geometry } = store.manifest;
    const index = await (found.index
      ? recheckIndex(store, found.index, reader)
      : salvageIndex(store, layer, generations, reader));
    // With no index, the layer starts a new data file, and whatever files are there stay as they are.
    const header = { storeId, layer, generation: Math.max(-1, ...generations) + 1, isPacked: startsPacked };
    const writer = new LayerWriter(store, index ?? new LayerIndex(header, geometry.expertsPerLayer), generations);
    writer.bytes = fileBytes(writer.pathOf(writer.index.dataFileName));
    writer.isSaved = index !== undefined;
    if (index && index !== found.index) await writer.replaceIndex(index);
    return writer;
  }

  get nextGeneration(): number {
    return Math.max(this.index.header.generation, ...this.generations) + 1;
  }

  /** The layer's data files that the index does not name. */
  get otherFiles(): string[] {
    const { layer, generation } = this.index.header;
    const others = this.generations.filter((other) => other !== generation);
    return others.map((other) => this.pathOf(dataFileName(layer, other)));
  }

  /** Whether the data file has more than padding between or after its extents, as a damaged record leaves it. */
  get hasUnindexedBytes(): boolean {
    let end = 0;
    for (const extent of this.index.allExtents()) {
      if (extent.offset > this.aligned(end)) return true;
      end = extentEnd(extent, this.blockBytes);
    }
    return this.bytes > end;
  }

  /** Adds an extent at the end of the data file. Blocks that it replaces lose their record, but keep their bytes. */
  async append(expert: number, encoded: EncodedBlocks): Promise<number> {
    const { data, index } = await this.openFiles();
    const extent = { ...encoded, expert, offset: this.aligned(this.bytes) };
    await disk.write(data, encoded.stored, extent.offset);
    this.bytes = extentEnd(extent, this.blockBytes);
    if ((this.index.held(expert) & extent.blocks) === 0n) {
      const record = encodeRecord(extent);
      await disk.write(index, [record], this.index.file.length);
      this.index.append(record);
    } else {
      const others = this.index
        .allExtents()
        .flatMap((other) => (other.expert === expert ? narrowExtent(other, ~extent.blocks, this.blockBytes) : other));
      await this.replaceIndex(LayerIndex.of(this.index.header, this.index.experts, [...others, extent]));
    }
    return sum(encoded.stored.map(({ length }) => length));
  }

  /** Puts back the very bytes that a record vouches for, so a write that is cut short harms nothing. */
  async patch(offset: number, stored: Uint8Array): Promise<void> {
    await disk.write((await this.openFiles()).data, [stored], offset);
  }

  /** Makes all that was written durable, and closes the files until the next write. */
  async sync(): Promise<void> {
    if (!this.files) return;
    const { data, index } = this.files;
    try {
      await disk.sync(data);
      this.index.synced = this.index.records;
      await disk.write(index, [this.index.file.subarray(SYNCED_AT, SYNCED_AT + 4)], SYNCED_AT);
      await disk.sync(index);
    } finally {
      await this.closeFiles();
    }
  }

  /** Switches the layer to a new data file in one rename of the index. The old file joins `otherFiles`. */
  async switchTo(next: LayerIndex): Promise<void> {
    this.generations = [...new Set([...this.generations, this.index.header.generation, next.header.generation])];
    await this.replaceIndex(next);
    this.bytes = fileBytes(this.pathOf(next.dataFileName));
  }

  /** Only the deletion gate calls this. */
  async removeOtherFiles(): Promise<void> {
    for (const file of this.otherFiles) await disk.remove(file);
    this.generations = [];
  }

  private pathOf(name: string): string {
    return join(this.store.folder, name);
  }

  private aligned(offset: number): number {
    return roundUp(offset, extentAlignment(this.blockBytes, this.index.header.isPacked));
  }

  private async openFiles(): Promise<NonNullable<LayerWriter['files']>> {
    if (this.files) return this.files;
    if (!this.isSaved) await this.replaceIndex(this.index);
    const data = await open(this.pathOf(this.index.dataFileName), READ_WRITE);
    try {
      if (this.bytes === 0) await syncFolder(this.store.folder);
      const index = await open(this.pathOf(indexFileName(this.index.header.layer)), READ_WRITE);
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

  /** The new index counts all of its records as synced, so the data is synced first. */
  private async replaceIndex(index: LayerIndex): Promise<void> {
    await this.closeFiles();
    if (index.records > 0) {
      const data = await open(this.pathOf(index.dataFileName), READ_WRITE);
      await disk.sync(data).finally(() => data.close());
    }
    await replaceFile(this.pathOf(indexFileName(index.header.layer)), index.file);
    this.index = index;
    this.isSaved = true;
  }
}
