// The releases that `setup --model` names, each at the revision whose files are recorded here.
import { isDeepStrictEqual } from 'node:util';
import { FAMILY_NAMES, type Family } from '../../model/family.js';
import type { K3Config } from '../../model/types.js';
import type { ReleaseFile, Repository } from '../install/manifest.js';
import { K3_CONFIG, K3_FILES, K3_REPO, K3_REVISION } from './kimi-k3.js';
import { K31_CONFIG, K31_FILES, K31_REPO, K31_REVISION } from './kimi-k31.js';

export interface PinnedRelease extends Repository {
  readonly name: string;
  readonly config: K3Config;
  readonly files: readonly ReleaseFile[];
}

export const PINNED: Readonly<Record<Family, PinnedRelease>> = {
  k3: { name: FAMILY_NAMES.k3, repo: K3_REPO, revision: K3_REVISION, config: K3_CONFIG, files: K3_FILES },
  'k3.1': { name: FAMILY_NAMES['k3.1'], repo: K31_REPO, revision: K31_REVISION, config: K31_CONFIG, files: K31_FILES },
};

export const pinnedInRepo = (repo: string): PinnedRelease | undefined =>
  Object.values(PINNED).find((release) => release.repo.toLowerCase() === repo.toLowerCase());

export const pinnedWithConfig = (config: K3Config): PinnedRelease | undefined =>
  Object.values(PINNED).find((release) => isDeepStrictEqual(release.config, config));
