// What is known of the Kimi K3 release without asking the hub.
import { isDeepStrictEqual } from 'node:util';
import { INDEX_FILE } from '../../model/shards.js';
import type { K3Config } from '../../model/types.js';
import { SHARD_HASHES } from './kimi-k3-hashes.js';
import { isShard, type InstallKind, type ReleaseFile } from '../install/manifest.js';

export const K3_REPO = 'moonshotai/Kimi-K3';
export const K3_REVISION = '9f62e4e9fffbd0a83ddd60e1c209d828994b3569';

/** The shards that text needs. The two after them hold the vision tower. */
export const K3_TEXT_SHARDS = 94;

export const K3_CONFIG: K3Config = {
  vocabulary: 163_840,
  maxPositions: 1_048_576,
  hidden: 7168,
  normEpsilon: 1e-5,
  attention: Array.from({ length: 93 }, (_, layer) => (layer % 4 === 3 || layer === 92 ? 'mla' : 'kda')),
  blockSize: 12,
  denseLayers: 1,
  denseInner: 33_792,
  situ: { gateCap: 4, upCap: 25 },
  kda: { heads: 96, headSize: 128, convWidth: 4, gateLowerBound: -5 },
  mla: { heads: 96, queryRank: 1536, latentRank: 512, nopeSize: 128, sharedSize: 64, valueSize: 128 },
  moe: { experts: 896, perToken: 16, latent: 3584, inner: 3072, sharedInner: 6144, scaling: 1 },
};

export const isKimiK3 = (config: K3Config): boolean => isDeepStrictEqual(config, K3_CONFIG);

/** The files that a model needs besides its shards. */
export const REQUIRED_FILES = ['config.json', 'tokenizer_config.json', 'tiktoken.model'];

/** A layer's shard is a little larger from layer 10 on, where the names in its header gain a digit. */
function layerShardBytes(attention: 'kda' | 'mla', layer: number): number {
  if (layer === 0) return 2_341_216_112;
  if (attention === 'kda') return layer < 10 ? 16_990_911_504 : 16_990_916_912;
  return layer < 10 ? 16_567_501_776 : 16_567_507_176;
}

const SHARD_BYTES = [...K3_CONFIG.attention.map(layerShardBytes), 4_697_664_072, 92_289_328, 802_448_352];

export const K3_SHARDS: readonly ReleaseFile[] = SHARD_BYTES.map((bytes, index) => ({
  name: `model-${String(index + 1).padStart(5, '0')}-of-000096.safetensors`,
  bytes,
  hash: SHARD_HASHES.at(index),
}));

/** Files without a hash here are known only from another revision, so their sizes and hashes come from the hub. */
export const K3_FILES: readonly ReleaseFile[] = [
  { name: 'LICENSE', bytes: 3065 },
  { name: 'config.json', bytes: 7006, hash: '9710e121a58d03ac92c8d6da287a19541994319afbbe6d6202af001ffd379213' },
  { name: 'generation_config.json', bytes: 53 },
  { name: INDEX_FILE, bytes: 59_764_096 },
  {
    name: 'tiktoken.model',
    bytes: 2_795_286,
    hash: 'b6c497a7469b33ced9c38afb1ad6e47f03f5e5dc05f15930799210ec050c5103',
  },
  { name: 'tokenizer_config.json', bytes: 3478 },
  ...K3_SHARDS,
];

export const isVisionShard = ({ name, bytes }: ReleaseFile): boolean =>
  K3_SHARDS.slice(K3_TEXT_SHARDS).some((shard) => shard.name === name && shard.bytes === bytes);

/** The files to download, small ones first. Only other tools read the index file, so it comes only with shards. */
export function wantedFiles(files: readonly ReleaseFile[], layout: InstallKind): ReleaseFile[] {
  return files
    .filter((file) => !isVisionShard(file) && (layout === 'shards' || file.name !== INDEX_FILE))
    .sort((a, b) => Number(isShard(a)) - Number(isShard(b)));
}
