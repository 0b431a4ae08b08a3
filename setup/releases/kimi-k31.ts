// What is known of the Kimi K3.1 Pro release without asking the hub. The shards' hashes come only from there.
import { tensorBytes } from '../../model/safetensors.js';
import { INDEXER, layerTensors } from '../../model/spine-tensors.js';
import type { K3Config } from '../../model/types.js';
import { sum } from '../../support/units.js';
import type { ReleaseFile } from '../install/manifest.js';
import { K3_CONFIG, K3_FILES, K3_SHARDS } from './kimi-k3.js';

export const K31_REPO = 'moonshotai/Kimi-K3.1-Pro';
export const K31_REVISION = '80aff651e9b2d2f5b9f70f92a0a7a77054418e16';

export const K31_CONFIG: K3Config = { ...K3_CONFIG, indexer: { heads: 32, size: 128, keep: 2048 } };

/** What an indexer's five tensors add to the header of its layer's shard. */
const INDEXER_HEADER_BYTES = 696;

const K31_SHARDS: readonly ReleaseFile[] = K3_SHARDS.map(({ name, bytes }, layer) => {
  if (K31_CONFIG.attention.at(layer) !== 'mla') return { name, bytes };
  const added = [...layerTensors(K31_CONFIG, layer)].filter(([tensor]) => tensor.includes(INDEXER));
  return { name, bytes: bytes + INDEXER_HEADER_BYTES + sum(added.map(([, spec]) => tensorBytes(spec))) };
});

export const K31_FILES: readonly ReleaseFile[] = [
  { name: 'config.json', bytes: 7303, hash: 'd95037631e3f23bf527a9f476f25209b231b46853a84877b9c56d5672b8d1202' },
  {
    name: 'tokenizer_config.json',
    bytes: 3448,
    hash: '9fc322181b8ec44236e148916aea4b6c2467b66ded7bfaff0efe623ad750b852',
  },
  ...K3_FILES.filter(({ name }) => name === 'tiktoken.model' || name === 'generation_config.json'),
  ...K31_SHARDS,
];
