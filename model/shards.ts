// Finds every tensor in a folder of shards from their headers alone.
// The 60 MB index is read only to word an error, or when a folder holds unnumbered files beside its shards.
import { existsSync, lstatSync } from 'node:fs';
import { basename, join } from 'node:path';
import { UserError } from '../support/errors.js';
import { expertGeometry, expertIndex } from './expert-geometry.js';
import { listFolder } from './layout.js';
import { readSafetensorsHeader, type SafetensorsHeader } from './safetensors.js';
import { shardClassifier } from './shard-contents.js';
import { expertPrefix, spineTensors, TEXT_PREFIX } from './spine-tensors.js';
import { readTextFile } from '../support/text-file.js';
import type { Checkpoint, K3Config, TensorLocation } from './types.js';

export const INDEX_FILE = 'model.safetensors.index.json';
const MAX_INDEX_BYTES = 256 << 20;
const NUMBERED = /^model-(\d{1,6})-of-(0*\d{1,4})\.safetensors$/;

export type ShardWeights = Pick<Checkpoint, 'spine' | 'locateExpert'>;

/** The shards that are there, and those that their numbering says should be. Beside those, the index must name a file. */
export function shardNames(folder: string): string[] {
  const present = listFolder(folder).filter((name) => name.endsWith('.safetensors') && !name.startsWith('.'));
  const numbered = present.flatMap((name) => {
    const [, number, total] = NUMBERED.exec(name) ?? [];
    return total ? [{ digits: number.length, total }] : [];
  });
  if (numbered.length === 0) return present;
  const [{ digits, total }] = numbered;
  if (numbered.some((shard) => shard.total !== total)) {
    throw new UserError(`${folder} holds the shards of two checkpoints; keep each in a folder of its own`);
  }
  const all = Array.from(
    { length: Number(total) },
    (_, index) => `model-${String(index + 1).padStart(digits, '0')}-of-${total}.safetensors`,
  );
  const others = present.filter((name) => !NUMBERED.test(name));
  const index = others.length > 0 ? readIndex(folder) : '';
  return [...all, ...others.filter((name) => index.includes(JSON.stringify(name)))];
}

/** Empty if there is no usable index. */
function readIndex(folder: string): string {
  try {
    return readTextFile(join(folder, INDEX_FILE), MAX_INDEX_BYTES);
  } catch {
    return '';
  }
}

async function tryHeader(file: string): Promise<SafetensorsHeader | UserError> {
  if (!existsSync(file)) {
    const state = lstatSync(file, { throwIfNoEntry: false }) ? 'a link to a missing file' : 'missing';
    return new UserError(`the shard ${file} is ${state}; download it, or run "deltafin setup" to complete the model`);
  }
  try {
    return await readSafetensorsHeader(file);
  } catch (error) {
    if (error instanceof UserError) return error;
    throw error;
  }
}

/** The shard that the index gives for a tensor, if there is a usable index. */
function indexedShard(folder: string, fullName: string): string | undefined {
  return new RegExp(`"${fullName.replaceAll('.', '\\.')}"\\s*:\\s*"([^"]+)"`).exec(readIndex(folder))?.[1];
}

/** A faulty shard is to blame only if it holds what is missing: text needs nothing from the vision shards. */
function explainMissing(folder: string, name: string, faults: ReadonlyMap<string, UserError>): UserError {
  const fullName = TEXT_PREFIX + name;
  const shard = indexedShard(folder, fullName);
  const fault = shard === undefined ? [...faults.values()].at(0) : faults.get(basename(shard));
  return (
    fault ??
    new UserError(
      `the tensor ${fullName}, which config.json calls for, is missing from ${join(folder, shard ?? '')}; ` +
        'take the weights and the config from the same download',
    )
  );
}

export async function openShards(folder: string, config: K3Config): Promise<ShardWeights> {
  const names = shardNames(folder);
  if (names.length === 0) {
    throw new UserError(`${folder} has no .safetensors shards; download them, or run "deltafin setup"`);
  }
  const geometry = expertGeometry(config);
  const classify = shardClassifier(config);
  const spine = new Map<string, TensorLocation>();
  const experts = new Array<{ file: string; offset: number } | undefined>(geometry.layers * geometry.expertsPerLayer);
  const faults = new Map<string, UserError>();
  for (const name of names) {
    const file = join(folder, name);
    const header = await tryHeader(file);
    if (header instanceof UserError) {
      faults.set(name, header);
      continue;
    }
    const contents = classify(header);
    for (const [tensor, location] of contents.spine) spine.set(tensor, location);
    for (const { layer, expert, offset } of contents.experts) {
      experts[expertIndex(geometry, layer, expert)] = { file, offset };
    }
  }

  const absent = [...spineTensors(config).keys()].find((name) => !spine.has(name));
  if (absent) throw explainMissing(folder, absent, faults);
  const gap = experts.findIndex((location) => location === undefined);
  if (gap >= 0) {
    const layer = geometry.firstLayer + Math.floor(gap / geometry.expertsPerLayer);
    throw explainMissing(folder, `${expertPrefix(layer, gap % geometry.expertsPerLayer)}w1.weight_packed`, faults);
  }
  return {
    spine,
    locateExpert: (layer, expert) =>
      expert >= 0 && expert < geometry.expertsPerLayer ? experts[expertIndex(geometry, layer, expert)] : undefined,
  };
}
