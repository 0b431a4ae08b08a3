// Works out what a layer really holds before it is written to again, after a kill, a power cut or damage. It changes
// only the index: no byte of a data file is cut off or overwritten, since one that no record names may be a last copy.
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { sum } from '../../support/units.js';
import { countOf } from '../planner/block-set.js';
import type { BlockReader } from './block-reader.js';
import { extentEnd, narrowExtent, runsOf, type Extent } from './extent.js';
import { LayerIndex } from './layer-index.js';
import { readIndexFile, type FoundStore } from './store.js';

export const fileBytes = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

/**
 * An index of the blocks that are there. The extents that were never synced, or that reach past the end of the data
 * file, are read, and only their sound blocks count. Returns `index` itself if nothing is in doubt.
 */
export async function recheckIndex(store: FoundStore, index: LayerIndex, reader: BlockReader): Promise<LayerIndex> {
  const { blockBytes } = store.manifest.geometry;
  const file = join(store.folder, index.dataFileName);
  const size = fileBytes(file);
  const extents = index.allExtents();
  const inDoubt = extents.filter((extent) => extent.record >= index.synced || extentEnd(extent, blockBytes) > size);
  if (inDoubt.length === 0 && index.synced === index.records && !index.isDamaged) return index;
  const kept: Extent[] = [];
  for (const extent of extents) {
    let sound = extent.blocks;
    if (inDoubt.includes(extent)) {
      sound = extent.offset < size ? await reader.check(runsOf(extent, file, blockBytes), extent.blocks) : 0n;
    }
    kept.push(...narrowExtent(extent, sound, blockBytes));
  }
  return LayerIndex.of(index.header, index.experts, kept);
}

const blocksIn = (index: LayerIndex): number => sum(index.allExtents().map(({ blocks }) => countOf(blocks)));

/** Rebuilds an index whose header is damaged, by trying its records on each of the layer's data files. */
export async function salvageIndex(
  store: FoundStore,
  layer: number,
  generations: readonly number[],
  reader: BlockReader,
): Promise<LayerIndex | undefined> {
  const { id: storeId, geometry } = store.manifest;
  const file = generations.length > 0 ? await readIndexFile(store.folder, layer) : undefined;
  let best: LayerIndex | undefined;
  for (const generation of file ? generations : []) {
    for (const isPacked of [false, true]) {
      const guess = new LayerIndex({ storeId, layer, generation, isPacked }, geometry.expertsPerLayer, file);
      guess.synced = 0;
      const checked = await recheckIndex(store, guess, reader);
      if (blocksIn(checked) > (best ? blocksIn(best) : 0)) best = checked;
    }
  }
  return best;
}
