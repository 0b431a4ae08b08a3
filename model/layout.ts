// Where a model's files lie: a folder of shards, a Hugging Face cache entry, or an install with one file per tensor.
import { constants, existsSync, readdirSync, statSync } from 'node:fs';
import { access } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { UserError } from '../support/errors.js';
import { unreadable } from '../support/files.js';
import { readTextFile } from '../support/text-file.js';
import { bundledModelRoot } from './bundled.js';

export const METADATA_FOLDER = 'k3-meta';
export const RESIDENT_FOLDER = join('k3-resident', 'tensors');

const hasConfig = (folder: string): boolean => existsSync(join(folder, 'config.json'));

export function listFolder(folder: string): string[] {
  try {
    return readdirSync(folder).sort();
  } catch (error) {
    throw unreadable(folder, error);
  }
}

/** The snapshot with the most weights, and among equals the one that `refs/main` names. */
function chooseSnapshot(entry: string): string | undefined {
  const [snapshots, ref] = [join(entry, 'snapshots'), join(entry, 'refs', 'main')];
  const main = existsSync(ref) ? readTextFile(ref, 1024).trim() : '';
  const weightFiles = (folder: string): number =>
    listFolder(folder).filter((name) => /\.safetensors$/.test(name)).length;
  const isMain = (folder: string): number => Number(basename(folder) === main);
  // `main` moves on when one small file is fetched at a later revision, so the weights count first.
  return listFolder(snapshots)
    .map((name) => join(snapshots, name))
    .filter(hasConfig)
    .sort((a, b) => weightFiles(b) - weightFiles(a) || isMain(b) - isMain(a))
    .at(0);
}

/** `root` as an absolute path. A cache's `models--owner--name` folder stands for its snapshot. */
export function modelFolder(root: string): string {
  const folder = resolve(root);
  if (!existsSync(folder)) throw new UserError(`the model folder ${folder} does not exist`);
  if (!statSync(folder).isDirectory()) throw new UserError(`${folder} is a file; give the folder that holds the model`);
  const isCacheEntry = !hasConfig(folder) && existsSync(join(folder, 'snapshots'));
  return (isCacheEntry ? chooseSnapshot(folder) : undefined) ?? folder;
}

/** The folder that holds config.json and the tokenizer's files. */
export function metadataFolder(root: string): string {
  const folder = modelFolder(root);
  const nested = join(folder, METADATA_FOLDER);
  return !hasConfig(folder) && existsSync(nested) ? nested : folder;
}

/** The package's folder and the Hugging Face cache are managed by other tools, so nothing is written there. */
export async function mayWriteIn(root: string): Promise<boolean> {
  if (root === bundledModelRoot || basename(dirname(root)) === 'snapshots') return false;
  return access(root, constants.W_OK).then(
    () => true,
    () => false,
  );
}
