// Adds the files that image input needs to a model, in a folder of their own. Text runs without them, so `setup` only
// warns of their faults.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { readConfig } from '../../model/config.js';
import { metadataFolder } from '../../model/layout.js';
import { findVisionFolder, locateTower, VISION_SHARDS, visionFolders } from '../../model/vision/checkpoint.js';
import { PREPROCESSOR_FILE, readTowerConfig } from '../../model/vision/config.js';
import { explainWriteFault } from '../../support/disk-space.js';
import { messageOf } from '../../support/errors.js';
import { listRepository } from '../hub/listing.js';
import { installFolder, type DrafterOptions } from '../install/drafters.js';
import { isShard, readManifest, type InstallManifest, type Repository } from '../install/manifest.js';
import { pinnedWithConfig } from '../releases/pinned.js';

/** What the model lacks, as a manifest for the added folder. Undefined if it lacks nothing, or its origin is unknown. */
async function describeMissing(root: string, { hub }: DrafterOptions): Promise<InstallManifest | undefined> {
  const config = readTowerConfig(join(metadataFolder(root), 'config.json'));
  const installed = readManifest(root);
  const origin: Repository | undefined = installed ?? pinnedWithConfig(readConfig(root));
  if (!config || !origin) return undefined;
  const lacksWeights = (await locateTower(root, config)).missing !== undefined;
  if (!lacksWeights && (!installed || existsSync(join(metadataFolder(root), PREPROCESSOR_FILE)))) return undefined;

  const { repo, revision, files } = await listRepository(hub, origin, ['config.json', PREPROCESSOR_FILE], lacksWeights);
  const wanted = [...files.filter((file) => !isShard(file)), ...files.filter(isShard).slice(-VISION_SHARDS)];
  const source = { endpoint: hub.endpoint, repo, ref: origin.revision, revision };
  return { version: 1, ...source, files: wanted, verified: [], layout: 'shards' };
}

/** Resolves to a line that says why the files could not be installed, if they could not. */
export async function installVision(root: string, options: DrafterOptions): Promise<string | undefined> {
  const { inside, apart } = visionFolders(root);
  // A model that deltafin did not install is never written to.
  const folder = findVisionFolder(root) ?? (readManifest(root) ? inside : apart);
  try {
    const manifest = readManifest(folder) ?? (await describeMissing(root, options));
    if (manifest) await installFolder(folder, manifest, 'vision', options);
    return undefined;
  } catch (error) {
    return `the vision files are not installed: ${messageOf(explainWriteFault(error, folder))}`;
  }
}
