// Opens a checkpoint in place: checks that every tensor is there and what the config says, and loads none.
import { createHash } from 'node:crypto';
import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { MINIATURE_IDENTITY } from './bundled.js';
import { readConfig } from './config.js';
import { UserError } from '../support/errors.js';
import { readRange } from '../support/files.js';
import { modelFolder, RESIDENT_FOLDER } from './layout.js';
import { tensorBytes } from './safetensors.js';
import { mixedModels } from './shard-contents.js';
import { openShards, type ShardWeights } from './shards.js';
import { INDEXER, spineTensors, TEXT_PREFIX } from './spine-tensors.js';
import type { Checkpoint, K3Config, Spine, TensorLocation } from './types.js';

export { metadataFolder } from './layout.js';

const IDENTITY_SAMPLE_BYTES = 4096;
const IDENTITY_TENSORS =
  /(\.gate\.weight|e_score_correction_bias|o_proj\.weight|embed_tokens\.weight|lm_head\.weight)$/;

/** Opens an install that has one headerless file for each spine tensor, and its experts somewhere else. */
function openResident(folder: string, config: K3Config): ShardWeights {
  const firstIndexer = `${TEXT_PREFIX}model.layers.${config.attention.indexOf('mla')}.${INDEXER}wk.weight`;
  const stranger = join(folder, RESIDENT_FOLDER, firstIndexer);
  if (!config.indexer && existsSync(stranger)) throw mixedModels(stranger);
  const spine = new Map<string, TensorLocation>();
  for (const [name, spec] of spineTensors(config)) {
    const file = join(folder, RESIDENT_FOLDER, TEXT_PREFIX + name);
    const bytes = tensorBytes(spec);
    const size = statSync(file, { throwIfNoEntry: false })?.size;
    if (size !== bytes) {
      const state = size === undefined ? 'is missing' : `has ${size} bytes, where config.json calls for ${bytes}`;
      throw new UserError(`${file} ${state}; run "deltafin setup" to complete the model`);
    }
    spine.set(name, { file, offset: 0, bytes, ...spec });
  }
  return { spine, locateExpert: () => undefined };
}

/** Complete shards come first, since they hold the experts too. */
async function openWeights(folder: string, config: K3Config): Promise<ShardWeights> {
  try {
    return await openShards(folder, config);
  } catch (error) {
    if (error instanceof UserError && existsSync(join(folder, RESIDENT_FOLDER))) return openResident(folder, config);
    throw error;
  }
}

/** Values in the padding of `A_log` would mean one decay rate per channel, which is another model. */
async function checkDecayRates(spine: Spine, heads: number): Promise<void> {
  for (const [name, { file, offset, bytes }] of spine) {
    if (!name.endsWith('.A_log')) continue;
    const values = new Float32Array((await readRange(file, offset, bytes)).buffer);
    if (values.subarray(heads).every((value) => value === 0)) continue;
    throw new UserError(
      `${file}: ${name} has non-zero values after its ${heads} heads, which is unsupported; use the weights as released`,
    );
  }
}

/** Stores and saved states record this hash, so its recipe must never change. */
async function identityOf(config: K3Config, spine: Spine): Promise<string> {
  const { vocabulary, hidden, normEpsilon, attention, blockSize, denseLayers, denseInner, situ, kda, mla, moe } =
    config;
  const dimensions = [
    [vocabulary, hidden, normEpsilon, attention, blockSize, denseLayers, denseInner, situ.gateCap, situ.upCap],
    [kda.heads, kda.headSize, kda.convWidth, kda.gateLowerBound],
    [mla.heads, mla.queryRank, mla.latentRank, mla.nopeSize, mla.sharedSize, mla.valueSize],
    [moe.experts, moe.perToken, moe.latent, moe.inner, moe.sharedInner, moe.scaling],
    ...(config.indexer ? [[config.indexer.heads, config.indexer.size, config.indexer.keep]] : []),
  ];
  const hash = createHash('sha256').update(JSON.stringify(dimensions));
  const sampled = [...spine].filter(([name]) => IDENTITY_TENSORS.test(name)).sort(([a], [b]) => (a < b ? -1 : 1));
  for (const [, { file, offset, bytes }] of sampled) {
    hash.update(await readRange(file, offset, Math.min(bytes, IDENTITY_SAMPLE_BYTES)));
  }
  return hash.digest('hex').slice(0, 32);
}

export async function openCheckpoint(root: string): Promise<Checkpoint> {
  const folder = modelFolder(root);
  const config = readConfig(folder);
  const weights = await openWeights(folder, config);
  await checkDecayRates(weights.spine, config.kda.heads);
  const identity = await identityOf(config, weights.spine);
  return { root: folder, config, identity, isMiniature: identity === MINIATURE_IDENTITY, ...weights };
}
