// The released models that draft tokens for Kimi K3, and where they are looked for.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import type { K3Config } from '../../model/types.js';
import { deltafinHome } from '../../support/home.js';
import type { ReleaseFile, Repository } from '../install/manifest.js';

export interface DrafterRelease extends Repository {
  readonly name: string;
  readonly folder: string;
  readonly weights: ReleaseFile;
  /** The files that it needs besides its weights, config and licence. */
  readonly otherFiles: readonly string[];
  /** What its config.json must say to serve this model. */
  schemaFor(model: K3Config): z.ZodType;
}

export const WEIGHTS = 'model.safetensors';

export const DSPARK: DrafterRelease = {
  name: 'DSpark',
  folder: 'k3-draft-dspark',
  repo: 'Inferact/Kimi-K3-DSpark',
  revision: 'cf6b8244620e7ea4b0651d214f28e89eac75bed6',
  weights: {
    name: WEIGHTS,
    bytes: 7_124_633_450,
    hash: 'f9972a636d92a11994cdcfc88fd4c5b5d50d6eb2a89af016031593b8c65c2053',
  },
  otherFiles: [],
  schemaFor: (model) =>
    z.object({
      target_hidden_size: z.literal(model.hidden),
      target_num_hidden_layers: z.literal(model.attention.length),
      vocab_size: z.literal(model.vocabulary),
    }),
};

const qwen = (size: string, revision: string, bytes: number, hash: string): DrafterRelease => ({
  name: `Qwen3 ${size}`,
  folder: `k3-draft-qwen3-${size.toLowerCase()}-base`,
  repo: `Qwen/Qwen3-${size}-Base`,
  revision,
  weights: { name: WEIGHTS, bytes, hash },
  otherFiles: ['tokenizer.json', 'tokenizer_config.json', 'generation_config.json'],
  schemaFor: () => z.object({ model_type: z.literal('qwen3') }),
});

export const QWEN_MODELS: readonly DrafterRelease[] = [
  qwen(
    '0.6B',
    'da87bfb608c14b7cf20ba1ce41287e8de496c0cd',
    1_192_135_096,
    'cd2a512003e2f9f3cd3c32a9c3573f820bb28c940f73c57b1ddaa983d9223eba',
  ),
  qwen(
    '1.7B',
    'ea980cb0a6c2ae4b936e82123acc929f1cec04c1',
    3_441_185_608,
    '6df85b39330e5a425ee36253d0f894e4387e4f0a15b9c53cb467d668e6b3a841',
  ),
];

/** DSpark reads Kimi K3's hidden states, so K3.1 cannot use it, though every size matches. */
export const suitableDrafters = (drafters: readonly DrafterRelease[], { indexer }: K3Config): DrafterRelease[] =>
  drafters.filter((drafter) => drafter !== DSPARK || !indexer);

/** The folder in which the drafter is installed, if it is. */
export function findDrafter(drafter: DrafterRelease, root: string): string | undefined {
  return [root, deltafinHome()]
    .map((parent) => join(parent, drafter.folder))
    .find((folder) => existsSync(join(folder, 'config.json')) && existsSync(join(folder, WEIGHTS)));
}
