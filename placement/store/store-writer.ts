// Writes one drive's store. It holds the store's lock, and runs its writes one at a time.
import { readdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import pLimit from 'p-limit';
import writeFileAtomic from 'write-file-atomic';
import { UserError } from '../../support/errors.js';
import { mkdirWithParents } from '../../support/files.js';
import type { BlockSet } from '../planner/block-set.js';
import { withInstallLock } from '../../support/lock.js';
import { explainWriteFault } from '../../support/disk-space.js';
import { routedLayers } from '../planner/plan.js';
import { hasRawScales, type EncodedExpert } from './extent.js';
import type { Extent, LayerIndex } from './layer-index.js';
import { LayerWriter, syncFolder } from './layer-writer.js';
import { MANIFEST_FILE, manifestText, storeFolderIn, type FoundStore, type StoreManifest } from './store.js';

/** Bounds both the dirty page cache and what must be reread after a power cut. */
const SYNC_EVERY_BYTES = 1e9;

/** Resolves to the function that releases the lock. */
function lock(folder: string): Promise<() => Promise<void>> {
  return new Promise((resolve, reject) => {
    const held: Promise<void> = withInstallLock(folder, () => {
      return new Promise<void>((release) => resolve(() => (release(), held)));
    });
    held.catch(reject);
  });
}

export class StoreWriter {
  private readonly layers = new Map<number, LayerWriter>();
  private readonly queue = pLimit(1);
  private unsyncedBytes = 0;

  private constructor(
    private store: FoundStore,
    private readonly unlock: () => Promise<void>,
  ) {}

  /** Resumes `found`, or creates a store with `manifest` at `location`. */
  static async open(location: string, found: FoundStore | undefined, manifest: StoreManifest): Promise<StoreWriter> {
    const folder = found?.folder ?? storeFolderIn(location);
    let writer: StoreWriter | undefined;
    try {
      mkdirWithParents(folder);
      writer = new StoreWriter(found ?? { folder, manifest }, await lock(folder));
      const names = await readdir(folder);
      if (!found) await writer.create(names);
      for (const layer of routedLayers(manifest.geometry)) {
        const layerWriter = await LayerWriter.open(writer.store, layer);
        await layerWriter.removeLeftovers(names);
        writer.layers.set(layer, layerWriter);
      }
      return writer;
    } catch (error) {
      await writer?.unlock();
      throw explainWriteFault(error, folder);
    }
  }

  get manifest(): StoreManifest {
    return this.store.manifest;
  }

  index(layer: number): LayerIndex {
    return this.layer(layer).index;
  }

  /** Adds the `wanted` blocks that are missing, rewrites the extents that `isStale` picks, and returns the bytes. */
  write(
    layer: number,
    expert: number,
    encoded: EncodedExpert,
    wanted: BlockSet,
    isStale: (extent: Extent) => boolean,
  ): Promise<number> {
    return this.run(async () => {
      const writer = this.layer(layer);
      let bytes = 0;
      for (const extent of writer.index.extents(expert).filter(isStale)) {
        bytes += await writer.write(expert, extent.blocks, encoded, extent);
      }
      const missing = wanted & ~writer.index.held(expert);
      if (missing !== 0n) bytes += await writer.write(expert, missing, encoded);
      if ((this.unsyncedBytes += bytes) >= SYNC_EVERY_BYTES) await this.syncNow();
      return bytes;
    });
  }

  /** Whether `compact` would drop or recode anything. */
  wouldChange(layer: number, keep: (expert: number) => BlockSet, recodes: boolean): boolean {
    const changes = (extent: Extent): boolean =>
      (extent.blocks & ~keep(extent.expert)) !== 0n || (recodes && hasRawScales(extent));
    return this.index(layer).allExtents().some(changes);
  }

  layerBytes(layer: number): number {
    return this.layer(layer).bytes;
  }

  compact(layer: number, keep: (expert: number) => BlockSet, recodes: boolean): Promise<void> {
    return this.run(() => this.layer(layer).compact(keep, recodes));
  }

  sync(): Promise<void> {
    return this.run(() => this.syncNow());
  }

  update(changes: Partial<StoreManifest>): Promise<void> {
    return this.run(async () => {
      const manifest = { ...this.manifest, ...changes };
      if (manifestText(manifest) !== manifestText(this.manifest)) await this.saveManifest(manifest);
    });
  }

  async close(): Promise<void> {
    await this.sync().finally(this.unlock);
  }

  private async create(names: readonly string[]): Promise<void> {
    const { folder, manifest } = this.store;
    if (names.some((name) => name === MANIFEST_FILE || /^L\d+\.(index|\d+\.blocks)$/.test(name))) {
      throw new UserError(`${folder} has a store’s files but no valid ${MANIFEST_FILE}; move or delete that folder`);
    }
    // The same request to Spotlight as the folder's name, for a store that is moved to the root of a volume.
    await writeFile(join(folder, '.metadata_never_index'), '');
    await this.saveManifest(manifest);
    await syncFolder(dirname(folder));
  }

  private async saveManifest(manifest: StoreManifest): Promise<void> {
    const { folder } = this.store;
    await writeFileAtomic(join(folder, MANIFEST_FILE), manifestText(manifest));
    await syncFolder(folder);
    this.store = { folder, manifest };
  }

  private async syncNow(): Promise<void> {
    this.unsyncedBytes = 0;
    for (const writer of this.layers.values()) await writer.sync();
  }

  private layer(layer: number): LayerWriter {
    const writer = this.layers.get(layer);
    if (!writer) throw new RangeError(`layer ${layer} has no experts`);
    return writer;
  }

  private run<Result>(action: () => Promise<Result>): Promise<Result> {
    return this.queue(action).catch((error: unknown) => {
      throw explainWriteFault(error, this.store.folder);
    });
  }
}
