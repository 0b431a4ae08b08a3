// Writes a checkpoint of random weights in the release's own format: a shard per layer, then one for the rest.
import { createWriteStream, existsSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { z } from 'zod';
import { MAX_CONFIG_BYTES, parseConfig } from '../../model/config.js';
import { UserError } from '../../support/errors.js';
import { makeFolder, requireFreeSpace } from '../../support/files.js';
import { listFolder } from '../../model/layout.js';
import { encodeSafetensorsHeader, tensorBytes, type TensorSpec } from '../../model/safetensors.js';
import { INDEX_FILE, shardNames } from '../../model/shards.js';
import { expertPrefix, expertTensors, layerTensors, outerTensors, TEXT_PREFIX } from '../../model/spine-tensors.js';
import { TOKENIZER_CONFIG_FILE } from '../../model/stop-ids.js';
import { readJsonFile } from '../../support/text-file.js';
import { RANK_FILE } from '../../model/tokenizer.js';
import type { K3Config } from '../../model/types.js';
import { sum } from '../../support/units.js';
import {
  rankFile,
  realConfigJson,
  specialIds,
  SYNTHETIC_NAME,
  tokenizerConfigJson,
  type SyntheticShape,
} from './config.js';
import { tensorChunks } from './weights.js';

export { realConfigJson } from './config.js';

export interface SyntheticOptions extends SyntheticShape {
  /** A new or empty folder, or one that holds an earlier synthetic checkpoint. */
  readonly out: string;
  readonly seed?: number;
  readonly onProgress?: (writtenBytes: number, totalBytes: number) => void;
}

export type NamedTensor = readonly [name: string, spec: TensorSpec];

const DTYPE_ORDER = ['F32', 'BF16', 'U8'];

/** The tensors of shard `index` in the release's order: by type, then by name. The last shard has no layer. */
export function shardTensors(config: K3Config, index: number): NamedTensor[] {
  const isLayer = index < config.attention.length;
  const parts = [...expertTensors(config)];
  const experts = Array.from({ length: isLayer && index >= config.denseLayers ? config.moe.experts : 0 }, (_, expert) =>
    parts.map(([part, spec]): NamedTensor => [expertPrefix(index, expert) + part, spec]),
  );
  return [...(isLayer ? layerTensors(config, index) : outerTensors(config)), ...experts.flat()].sort(
    ([a, first], [b, second]) =>
      DTYPE_ORDER.indexOf(first.dtype) - DTYPE_ORDER.indexOf(second.dtype) || (a < b ? -1 : 1),
  );
}

export const shardFileName = (index: number, total: number): string =>
  `model-${String(index + 1).padStart(5, '0')}-of-${String(total).padStart(6, '0')}.safetensors`;

export const shardHeader = (tensors: readonly NamedTensor[]): Buffer =>
  encodeSafetensorsHeader(tensors.map(([name, spec]) => [TEXT_PREFIX + name, spec]));

/** The next chunk is made while the last is being written. */
export const writeChunks = (path: string, chunks: Iterable<Uint8Array>): Promise<void> =>
  pipeline(chunks, createWriteStream(path, { highWaterMark: 16 << 20 }));

/** Only a synthetic checkpoint is ever replaced: a mistyped folder must not cost anyone a download. */
async function prepareFolder(out: string): Promise<void> {
  makeFolder(out);
  if (listFolder(out).every((name) => name.startsWith('.') || name === 'lost+found')) return;
  const config = join(out, 'config.json');
  const named = z.object({ _name_or_path: z.unknown().optional() });
  if (!existsSync(config) || readJsonFile(config, named, MAX_CONFIG_BYTES)._name_or_path !== SYNTHETIC_NAME) {
    throw new UserError(`${out} holds other files; give a new or empty folder`);
  }
  for (const name of shardNames(out)) await rm(join(out, name), { force: true });
}

/** The config, and a tokenizer that fits it. */
export async function writeSyntheticMetadata(out: string, shape: SyntheticShape): Promise<void> {
  const json = realConfigJson(shape);
  const { vocabulary } = parseConfig(json);
  const write = (name: string, value: unknown): Promise<void> =>
    writeFile(join(out, name), `${JSON.stringify(value, null, 2)}\n`);
  await write('config.json', json);
  await write('generation_config.json', { eos_token_id: specialIds(vocabulary).eos_token_id });
  await write(TOKENIZER_CONFIG_FILE, tokenizerConfigJson(vocabulary));
  await writeFile(join(out, RANK_FILE), rankFile(vocabulary));
}

export async function writeSyntheticCheckpoint(
  options: SyntheticOptions,
): Promise<{ config: K3Config; bytes: number }> {
  const { out, seed = 0, onProgress } = options;
  const config = parseConfig(realConfigJson(options), 'the synthetic config');
  const count = config.attention.length + 1;
  const shards = Array.from({ length: count }, (_, index) => ({
    file: shardFileName(index, count),
    tensors: shardTensors(config, index),
  }));
  const bytes = sum(shards.flatMap(({ tensors }) => tensors.map(([, spec]) => tensorBytes(spec))));
  await prepareFolder(out);
  await requireFreeSpace(out, bytes);
  await writeSyntheticMetadata(out, options);
  const homes = shards.flatMap(({ file, tensors }) => tensors.map(([name]) => [TEXT_PREFIX + name, file] as const));
  await writeFile(
    join(out, INDEX_FILE),
    JSON.stringify({ metadata: { total_size: bytes }, weight_map: Object.fromEntries(homes) }),
  );

  let written = 0;
  function* content(tensors: readonly NamedTensor[]): Generator<Uint8Array> {
    yield shardHeader(tensors);
    for (const [name, spec] of tensors) {
      yield* tensorChunks(name, spec, config, seed);
      onProgress?.((written += tensorBytes(spec)), bytes);
    }
  }
  for (const { file, tensors } of shards) await writeChunks(join(out, file), content(tensors));
  return { config, bytes };
}
