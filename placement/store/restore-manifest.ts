// Writes a lost or damaged store.json anew. Every index names its drive, so one small file need not cost a terabyte.
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { explainWriteFault } from '../../support/disk-space.js';
import type { Plan } from '../planner/plan.js';
import { replaceFile } from '../../support/durable.js';
import { LAYER_FILE } from './store-writer.js';
import {
  DamagedManifest,
  findStore,
  MANIFEST_FILE,
  manifestText,
  newManifest,
  refuseOtherModel,
  Store,
  storeFolderIn,
  type ExpectedModel,
  type FoundStore,
} from './store.js';

/** What is left to go by if the store at `location` needs a new store.json: its folder, and a manifest if one parses. */
async function findDamage(location: string): Promise<(Pick<FoundStore, 'folder'> & Partial<FoundStore>) | undefined> {
  const folder = storeFolderIn(location);
  let found: FoundStore | undefined;
  try {
    found = await findStore(location);
    if (!found) return existsSync(folder) ? { folder } : undefined;
    await Store.open(found);
    return undefined;
  } catch (error) {
    return error instanceof DamagedManifest ? (found ?? { folder }) : undefined;
  }
}

/** Restores store.json only where the indexes carry one of this plan's drive ids. Returns the files that it wrote. */
export async function restoreManifests(plan: Plan, model: Omit<ExpectedModel, 'geometry'>): Promise<string[]> {
  const expected = { geometry: plan.geometry, ...model };
  const drives = plan.drives.filter(({ kind }) => kind === 'store');
  const restored: string[] = [];
  for (const drive of drives) {
    const damage = await findDamage(drive.location);
    if (!damage) continue;
    const { folder, manifest: earlier } = damage;
    if (earlier) refuseOtherModel({ folder, manifest: earlier }, expected);
    const isEmpty = !readdirSync(folder).some((name) => LAYER_FILE.test(name));
    for (const { id } of isEmpty ? [drive] : drives) {
      const manifest = { ...(earlier ?? newManifest(id, expected)), id };
      const store = await Store.open({ folder, manifest }).catch(() => undefined);
      if (!store || (store.indexes.size === 0 && !isEmpty)) continue;
      const file = join(folder, MANIFEST_FILE);
      await replaceFile(file, manifestText({ ...manifest, packed: store.packed })).catch((error: unknown) => {
        throw explainWriteFault(error, folder);
      });
      restored.push(file);
    }
  }
  return restored;
}
