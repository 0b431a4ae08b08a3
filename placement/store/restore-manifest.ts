// Writes a lost or damaged store.json anew. Every index names its drive, so one small file need not cost a terabyte.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import writeFileAtomic from 'write-file-atomic';
import { routedLayers, type Plan } from '../planner/plan.js';
import {
  DamagedManifest,
  findStore,
  MANIFEST_FILE,
  manifestText,
  readLayerIndex,
  storeFolderIn,
  type FoundStore,
  type ExpectedModel,
} from './store.js';

async function hasIndexOf(store: FoundStore): Promise<boolean> {
  for (const layer of routedLayers(store.manifest.geometry)) if (await readLayerIndex(store, layer)) return true;
  return false;
}

/** Restores store.json only where the indexes carry one of this plan's drive ids. */
export async function restoreManifests(
  plan: Plan,
  { identity, origin }: Omit<ExpectedModel, 'geometry'>,
): Promise<void> {
  const stores = plan.drives.filter(({ kind }) => kind === 'store');
  for (const { location } of stores) {
    const folder = storeFolderIn(location);
    const isLost = await findStore(location).then(
      (found) => found === undefined && existsSync(folder),
      (error: unknown) => error instanceof DamagedManifest,
    );
    for (const { id } of isLost ? stores : []) {
      const manifest = { id, model: identity, origin, geometry: plan.geometry, scale4: false, peers: [] };
      if (await hasIndexOf({ folder, manifest }))
        await writeFileAtomic(join(folder, MANIFEST_FILE), manifestText(manifest));
    }
  }
}
