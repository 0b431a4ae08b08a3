// Copies the blocks that a layer keeps into a new data file, in any encoding, and reads that file back. It deletes
// nothing and leaves the index as it is: the caller switches to the one that it returns.
import { join } from 'node:path';
import { UserError } from '../../support/errors.js';
import { roundUp } from '../../support/units.js';
import type { BlockSet } from '../planner/block-set.js';
import { encodeBlocks, type EncodedBlocks, type Encoding } from './block-codec.js';
import { numbersOf, type BlockReader } from './block-reader.js';
import { disk, writeThenRename } from '../../support/durable.js';
import { extentAlignment, extentEnd, runsOf, type Extent } from './extent.js';
import { dataFileName, LayerIndex } from './layer-index.js';
import { locateIn, type FoundStore } from './store.js';
import { allEnded, inLanes } from './tasks.js';

/** Packing runs on Node's four pool threads. */
const EXPERTS_IN_FLIGHT = 4;

export interface Rewrite {
  readonly generation: number;
  readonly encoding: Encoding;
  readonly keep: (expert: number) => BlockSet;
}

export async function rewriteLayer(
  store: FoundStore,
  index: LayerIndex,
  { generation, encoding, keep }: Rewrite,
  reader: BlockReader,
): Promise<LayerIndex> {
  const { blockBytes } = store.manifest.geometry;
  const header = { ...index.header, generation, isPacked: encoding === 'packed' };
  const unsound = (expert: number): UserError =>
    new UserError(
      `expert ${expert} of layer ${header.layer} did not read back from ${store.folder} as it was written; ` +
        'nothing was dropped, but check that drive',
    );
  const encode = async (expert: number): Promise<EncodedBlocks> => {
    const kept = index.held(expert) & keep(expert);
    const blocks = await reader.read(locateIn(store, index, expert), kept);
    if (numbersOf(blocks) !== kept) throw unsound(expert);
    return encodeBlocks(blocks, kept, encoding);
  };
  const experts = [...Array(index.experts).keys()].filter((expert) => (index.held(expert) & keep(expert)) !== 0n);
  const extents: Extent[] = [];
  await writeThenRename(join(store.folder, dataFileName(header.layer, generation)), async (file, path) => {
    let end = 0;
    for (let first = 0; first < experts.length; first += EXPERTS_IN_FLIGHT) {
      const batch = await allEnded(experts.slice(first, first + EXPERTS_IN_FLIGHT).map(encode));
      for (const [at, { stored, ...encoded }] of batch.entries()) {
        const offset = roundUp(end, extentAlignment(blockBytes, header.isPacked));
        const extent = { ...encoded, expert: experts[first + at], offset };
        await disk.write(file, stored, offset);
        extents.push(extent);
        end = extentEnd(extent, blockBytes);
      }
    }
    await disk.sync(file);
    await inLanes(EXPERTS_IN_FLIGHT, extents, async (extent) => {
      const sound = await reader.check(runsOf(extent, path, blockBytes), extent.blocks);
      if (sound !== extent.blocks) throw unsound(extent.expert);
    });
  });
  return LayerIndex.of(header, index.experts, extents);
}
