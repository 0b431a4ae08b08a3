// Finds a model's vision files and checks them, without loading any weights. They may be among the model's own files,
// or in a folder that `setup` added, so they are no part of the model's identity.
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { UserError } from '../../support/errors.js';
import { deltafinHome } from '../../support/home.js';
import { bundledModelRoot } from '../bundled.js';
import { readConfig } from '../config.js';
import { listFolder, metadataFolder, modelFolder, RESIDENT_FOLDER } from '../layout.js';
import { checkTensor, readSafetensorsHeader, tensorBytes, type StoredTensor } from '../safetensors.js';
import type { TensorLocation } from '../types.js';
import { K3_PIXEL_SETTINGS, PREPROCESSOR_FILE, readPixelSettings, readTowerConfig } from './config.js';
import type { PixelSettings, TowerConfig } from './config.js';
import { towerTensors } from './tensors.js';

/** The tower and the projector are a checkpoint's last shards. */
export const VISION_SHARDS = 2;

export interface VisionCheckpoint {
  readonly config: TowerConfig;
  readonly pixels: PixelSettings;
  readonly tensors: ReadonlyMap<string, TensorLocation>;
}

/** Where `setup` adds the files: inside a model that it installed, and else in the home folder, named by its config. */
export function visionFolders(root: string): { readonly inside: string; readonly apart: string } {
  const folder = modelFolder(root);
  const config = readFileSync(join(metadataFolder(folder), 'config.json'));
  const name = `k3-vision-${createHash('sha256').update(config).digest('hex').slice(0, 12)}`;
  return {
    inside: folder === bundledModelRoot ? `${folder}-vision` : join(folder, 'k3-vision'),
    apart: join(deltafinHome(), name),
  };
}

/** `setup` writes config.json last, so a folder without it is unfinished. */
export const findVisionFolder = (root: string): string | undefined =>
  Object.values(visionFolders(root)).find((folder) => existsSync(join(folder, 'config.json')));

/** A shard that is damaged or unfinished holds nothing. */
async function tensorsInLastShards(folder: string): Promise<[string, StoredTensor][]> {
  const names = listFolder(folder).filter((name) => /^[^.].*\.safetensors$/.test(name));
  const tensorsOf = (name: string): Promise<[string, StoredTensor][]> =>
    readSafetensorsHeader(join(folder, name)).then(
      ({ tensors }) => [...tensors],
      (error: unknown) => {
        if (error instanceof UserError) return [];
        throw error;
      },
    );
  return (await Promise.all(names.slice(-VISION_SHARDS).map(tensorsOf))).flat();
}

/** Those of the tower's tensors that are in the model's own files, or in the `added` folder. */
export async function locateTower(
  root: string,
  config: TowerConfig,
  added?: string,
): Promise<{ tensors: Map<string, TensorLocation>; missing?: string }> {
  const folder = modelFolder(root);
  const stored = new Map([...(await tensorsInLastShards(folder)), ...(added ? await tensorsInLastShards(added) : [])]);
  const tensors = new Map<string, TensorLocation>();
  for (const [name, spec] of towerTensors(config)) {
    const [inShard, file, bytes] = [stored.get(name), join(folder, RESIDENT_FOLDER, name), tensorBytes(spec)];
    if (inShard) tensors.set(name, checkTensor(name, inShard, spec));
    else if (statSync(file, { throwIfNoEntry: false })?.size === bytes)
      tensors.set(name, { file, offset: 0, bytes, ...spec });
    else return { tensors, missing: name };
  }
  return { tensors };
}

/** Throws a UserError that says why the model cannot see images, and what to do about it. */
export async function openVision(root: string): Promise<VisionCheckpoint> {
  const added = findVisionFolder(root);
  const folders = [...(added ? [added] : []), metadataFolder(root)];
  const configFile = join(folders[0], 'config.json');
  const config = readTowerConfig(configFile);
  if (!config) throw new UserError('this model takes no images, since its config.json has no vision_config');
  const { tensors, missing } = await locateTower(root, config, added);
  if (missing) {
    throw new UserError(`the model’s vision files are not installed (${missing} is missing); run "deltafin setup"`);
  }
  const pixelsFile = folders.map((folder) => join(folder, PREPROCESSOR_FILE)).find((file) => existsSync(file));
  const pixels = pixelsFile ? readPixelSettings(pixelsFile) : K3_PIXEL_SETTINGS;
  if (pixels.patchSize !== config.patchSize) {
    throw new UserError(`config.json and ${PREPROCESSOR_FILE} differ in patch_size; take both from the same download`);
  }
  if (config.textWidth !== readConfig(root).hidden) {
    throw new UserError(`the vision tower of ${configFile} was made for another model`);
  }
  return { config, pixels, tensors };
}
