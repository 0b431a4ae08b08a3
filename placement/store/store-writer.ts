// Writes one drive's store. It holds the store's lock, and runs its writes one at a time.
import { readdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import pLimit from 'p-limit';
import { blockOffset, type BlockRun, type Holder } from '../../drive-workers/holder.js';
import { explainWriteFault } from '../../support/disk-space.js';
import { UserError } from '../../support/errors.js';
import { mkdirWithParents } from '../../support/files.js';
import { takeLock } from '../../support/lock.js';
import { blocksOf, rangeSet, type BlockSet } from '../planner/block-set.js';
import { routedLayers } from '../planner/plan.js';
import { encodeBlocks, encodeLike, type Blocks, type Encoding } from './block-codec.js';
import { blocksOfRun, numbersOf, type BlockReader } from './block-reader.js';
import { disk, replaceFile, syncFolder } from '../../support/durable.js';
import { generationsIn, indexFileName } from './layer-index.js';
import { LayerWriter } from './layer-writer.js';
import { locateIn, MANIFEST_FILE, manifestText, Store, type FoundStore, type StoreManifest } from './store.js';
import { allEnded } from './tasks.js';

/** Bounds both the dirty page cache and what must be reread after a power cut. */
const SYNC_EVERY_BYTES = 1e9;

export const LAYER_FILE = /^L\d+\.(index|\d+\.blocks)$/;
/** What a killed writer was still writing. Version 1 writers ended a new index's name with digits. */
const UNFINISHED_FILE = /^(L\d+\.(index|\d+\.blocks)\.part|L\d+\.index\.\d+)$/;

export class StoreWriter implements Holder {
  readonly verified = true;
  readonly aligned = false;
  private readonly layers = new Map<number, LayerWriter>();
  private readonly queue = pLimit(1);
  private unsyncedBytes = 0;

  private constructor(
    public found: FoundStore,
    private readonly encoding: Encoding,
    private readonly unlock: () => void,
  ) {}

  /** Resumes a store, or creates it if it `isNew`. Layers that start empty are written in `encoding`. */
  static async open(found: FoundStore, isNew: boolean, encoding: Encoding, reader: BlockReader): Promise<StoreWriter> {
    const { folder, manifest } = found;
    let writer: StoreWriter | undefined;
    try {
      mkdirWithParents(folder);
      writer = new StoreWriter(found, encoding, takeLock(folder));
      const names = await readdir(folder);
      if (isNew) await writer.create(names);
      const { indexes, foreignLayers } = await Store.open(found);
      if (foreignLayers.length > 0) {
        const file = join(folder, indexFileName(foreignLayers[0]));
        throw new UserError(`${file} belongs to another store or layer; move it away, and run this again`);
      }
      for (const name of names) if (UNFINISHED_FILE.test(name)) await disk.remove(join(folder, name));
      for (const layer of routedLayers(manifest.geometry)) {
        const files = { layer, index: indexes.get(layer), generations: generationsIn(names, layer) };
        const startsPacked = encoding === 'packed';
        writer.layers.set(layer, await LayerWriter.open(found, { ...files, startsPacked }, reader));
      }
      return writer;
    } catch (error) {
      writer?.unlock();
      throw explainWriteFault(error, folder);
    }
  }

  get hasPackedLayer(): boolean {
    return [...this.layers.values()].some(({ index }) => index.header.isPacked);
  }

  layer(layer: number): LayerWriter {
    const writer = this.layers.get(layer);
    if (!writer) throw new RangeError(`layer ${layer} has no experts`);
    return writer;
  }

  held(layer: number, expert: number): BlockSet {
    return this.layer(layer).index.held(expert);
  }

  locate(layer: number, expert: number): BlockRun[] {
    return locateIn(this.found, this.layer(layer).index, expert);
  }

  /**
   * Stores those of the `wanted` blocks that `source` has, and returns the bytes written. A block that is held already
   * is patched where it lies if `source` reproduces it, and is otherwise stored anew.
   */
  async write(layer: number, expert: number, source: Blocks, wanted: BlockSet): Promise<number> {
    const writer = this.layer(layer);
    const { blockBytes } = this.found.manifest.geometry;
    let added = wanted & numbersOf(source);
    const patches: { offset: number; stored: Uint8Array }[] = [];
    for (const run of this.locate(layer, expert)) {
      for (const block of blocksOf(blocksOfRun(run) & added)) {
        const bytes = source.get(block);
        const stored = bytes && encodeLike(run, block, bytes);
        if (!stored) continue;
        patches.push({ offset: blockOffset(run, block, blockBytes), stored });
        added &= ~rangeSet(block, 1);
      }
    }
    const unpacked = this.encoding === 'packed' ? 'raw' : this.encoding;
    const encoding = writer.index.header.isPacked ? 'packed' : unpacked;
    const encoded = added === 0n ? undefined : await encodeBlocks(source, added, encoding);
    return this.run(async () => {
      let bytes = encoded ? await writer.append(expert, encoded) : 0;
      for (const { offset, stored } of patches) {
        await writer.patch(offset, stored);
        bytes += stored.length;
      }
      if ((this.unsyncedBytes += bytes) >= SYNC_EVERY_BYTES) await this.syncNow();
      return bytes;
    });
  }

  /** Runs `action` when no other write to this store is running, and words its faults. */
  run<Result>(action: () => Promise<Result>): Promise<Result> {
    return this.queue(action).catch((error: unknown) => {
      throw explainWriteFault(error, this.found.folder);
    });
  }

  sync(): Promise<void> {
    return this.run(() => this.syncNow());
  }

  update(changes: Partial<StoreManifest>): Promise<void> {
    return this.run(async () => {
      const manifest = { ...this.found.manifest, ...changes };
      if (manifestText(manifest) !== manifestText(this.found.manifest)) await this.saveManifest(manifest);
    });
  }

  async close(): Promise<void> {
    await this.sync().finally(this.unlock);
  }

  private async create(names: readonly string[]): Promise<void> {
    const { folder, manifest } = this.found;
    if (names.some((name) => name === MANIFEST_FILE || LAYER_FILE.test(name))) {
      throw new UserError(
        `${folder} has a store’s files but no valid ${MANIFEST_FILE}; ` +
          '"deltafin placement verify --repair" mends that, given the plan that wrote them',
      );
    }
    // The same request to Spotlight as the folder's name, for a store that is moved to the root of a volume.
    await replaceFile(join(folder, '.metadata_never_index'), '');
    await this.saveManifest(manifest);
    await syncFolder(dirname(folder));
  }

  private async saveManifest(manifest: StoreManifest): Promise<void> {
    const { folder } = this.found;
    await replaceFile(join(folder, MANIFEST_FILE), manifestText(manifest));
    this.found = { folder, manifest };
  }

  private async syncNow(): Promise<void> {
    this.unsyncedBytes = 0;
    await allEnded([...this.layers.values()].map((writer) => writer.sync()));
  }
}
