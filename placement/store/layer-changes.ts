// Compares one layer of a store with a plan: whether it holds blocks in excess, and whether it must be rewritten.
import { scaleBaseOf } from '../../drive-workers/holder.js';
import { blocksOf, SCALE_BLOCKS } from '../planner/block-set.js';
import { plannedBlocks, type Plan } from '../planner/plan.js';
import type { Encoding } from './block-codec.js';
import type { Extent } from './extent.js';
import type { StoreWriter } from './store-writer.js';

export const encodingOf = ({ packExperts, scale4 }: Plan): Encoding =>
  packExperts ? 'packed' : scale4 ? 'scale4' : 'raw';

const hasRawScales = ({ blocks, scaleBases }: Extent): boolean =>
  blocksOf(blocks & SCALE_BLOCKS).some((block) => scaleBaseOf(scaleBases, block) < 0);

export const holdsExcess = (plan: Plan, drive: number, store: StoreWriter, layer: number): boolean =>
  store
    .layer(layer)
    .index.allExtents()
    .some(({ expert, blocks }) => (blocks & ~plannedBlocks(plan, drive, layer, expert)) !== 0n);

/** Whether the layer holds blocks that the plan does not want there, or is not in the plan's encoding. */
export function needsRewrite(plan: Plan, drive: number, store: StoreWriter, layer: number): boolean {
  const { index } = store.layer(layer);
  if (index.header.isPacked !== (plan.packExperts ?? false) || holdsExcess(plan, drive, store, layer)) return true;
  return plan.scale4 && !store.found.manifest.scale4 && index.allExtents().some(hasRawScales);
}
