// K3's 94 text shards at their real sizes and with their real headers, as sparse files: 1.56 TB in 80 MB of disk.
import { truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { parseConfig } from '../../model/config.js';
import { tensorBytes } from '../../model/safetensors.js';
import { sum } from '../../support/units.js';
import { realConfigJson, shardFileName, shardHeader, shardTensors, writeSyntheticMetadata } from './checkpoint.js';

const RELEASE = { layers: 93, experts: 896 };
const SHARDS_WITH_VISION = 96;

export async function writeSparseRelease(folder: string): Promise<void> {
  const config = parseConfig(realConfigJson(RELEASE));
  await writeSyntheticMetadata(folder, RELEASE);
  for (let index = 0; index <= RELEASE.layers; index++) {
    const file = join(folder, shardFileName(index, SHARDS_WITH_VISION));
    const tensors = shardTensors(config, index);
    const header = shardHeader(tensors);
    await writeFile(file, header);
    await truncate(file, header.length + sum(tensors.map(([, spec]) => tensorBytes(spec))));
  }
}
