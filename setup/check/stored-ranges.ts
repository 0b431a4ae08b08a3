// Finds an expert's bytes in a plan's stores, so that they can be hashed with no copy of their own.
import { join } from 'node:path';
import { blockOffset, type BlockRun } from '../../drive-workers/holder.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { loadPlan } from '../../placement/planner/plan-file.js';
import { runsOf } from '../../placement/store/extent.js';
import type { LayerIndex } from '../../placement/store/layer-index.js';
import { findMounts } from '../../placement/store/open.js';
import { readStoredExpert } from '../../placement/store/read-back.js';
import { readLayerIndex } from '../../placement/store/store.js';
import type { Span } from '../hub/part-file.js';

export interface FileSpan extends Span {
  readonly file: string;
}

export type StoredExperts = (layer: number, expert: number) => Promise<(FileSpan | Uint8Array)[]>;

/** Every block once and in order, if the runs hold them all as released. */
function rawRanges(runs: readonly BlockRun[], blockBytes: number): FileSpan[] | undefined {
  const raw = runs.filter(({ scaleBases = [] }) => Array.from(scaleBases).every((base) => base < 0));
  const ranges: FileSpan[] = [];
  for (let block = 0; block < BLOCKS_PER_EXPERT;) {
    const run = raw.find(({ firstBlock, blocks }) => firstBlock <= block && block < firstBlock + blocks);
    if (!run) return undefined;
    const end = run.firstBlock + run.blocks;
    ranges.push({ file: run.file, offset: blockOffset(run, block, blockBytes), bytes: (end - block) * blockBytes });
    block = end;
  }
  return ranges;
}

/** An expert whose scales have been recoded comes back as bytes. */
export async function openStoredExperts(planFile: string): Promise<StoredExperts> {
  const plan = loadPlan(planFile);
  const { blockBytes } = plan.geometry;
  const stores = (await findMounts(plan, { geometry: plan.geometry })).flatMap(({ store }) => store ?? []);
  let current: { layer: number; indexes: (LayerIndex | undefined)[] } | undefined;
  return async (layer, expert) => {
    if (current?.layer !== layer) {
      current = { layer, indexes: await Promise.all(stores.map((store) => readLayerIndex(store, layer))) };
    }
    const runs = current.indexes.flatMap((index, at) => {
      if (!index) return [];
      const file = join(stores[at].folder, index.dataFileName);
      return index.extents(expert).flatMap((extent) => runsOf(extent, file, blockBytes));
    });
    return rawRanges(runs, blockBytes) ?? [await readStoredExpert(plan, layer, expert)];
  };
}
