// Reads one expert back from a plan's stores with no drive threads, even while they are being written.
import { join } from 'node:path';
import { UserError } from '../../support/errors.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { withFile } from '../../support/files.js';
import { ALL_BLOCKS, rangeSet } from '../planner/block-set.js';
import type { Plan } from '../planner/plan.js';
import { soundBlocks } from './extent.js';
import { readExtent } from './layer-writer.js';
import { findMounts } from './open.js';
import { readLayerIndex } from './store.js';

/** The expert's bytes as released, checked against the stores' checksums. */
export async function readStoredExpert(plan: Plan, layer: number, expert: number): Promise<Uint8Array> {
  const { geometry } = plan;
  const { blockBytes } = geometry;
  const bytes = new Uint8Array(BLOCKS_PER_EXPERT * blockBytes);
  let missing = ALL_BLOCKS;
  for (const { store } of await findMounts(plan, { geometry })) {
    const index = store && (await readLayerIndex(store, layer));
    if (!index) continue;
    for (const extent of index.extents(expert)) {
      if ((extent.blocks & missing) === 0n) continue;
      const stored = await withFile(join(store.folder, index.dataFileName), (file) =>
        readExtent(file, extent, blockBytes),
      );
      for (const [block, released] of soundBlocks(extent, stored, blockBytes)) {
        bytes.set(released, block * blockBytes);
        missing &= ~rangeSet(block, 1);
      }
    }
    if (missing === 0n) return bytes;
  }
  throw new UserError(`no drive has a sound copy of expert ${expert} of layer ${layer}`);
}
