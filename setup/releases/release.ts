// Which files make up the model that is being installed, and its dimensions.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { parseConfig, readConfig } from '../../model/config.js';
import { UserError } from '../../support/errors.js';
import { metadataFolder } from '../../model/layout.js';
import { INDEX_FILE } from '../../model/shards.js';
import type { K3Config } from '../../model/types.js';
import type { HubClient } from '../hub/client.js';
import { K3_REPO, REQUIRED_FILES } from './kimi-k3.js';
import { pinnedInRepo, type PinnedRelease } from './pinned.js';
import { fetchConfig, listRepository } from '../hub/listing.js';
import { isShard, REPO_NAME, type InstallManifest, type ReleaseFile, type Repository } from '../install/manifest.js';

const SMALL_FILES = [...REQUIRED_FILES, 'generation_config.json', 'LICENSE', INDEX_FILE];

export interface Release extends Pick<InstallManifest, 'repo' | 'ref' | 'revision' | 'files'> {
  readonly config: K3Config;
}

function pinnedAt({ repo, revision }: Repository): PinnedRelease | undefined {
  const pinned = pinnedInRepo(repo);
  return pinned?.revision === revision ? pinned : undefined;
}

/** Whether `typed` is `commit` or, as git allows, its beginning. */
const abbreviates = (typed: string, commit: string): boolean =>
  typed.length >= 7 && commit.startsWith(typed.toLowerCase());

/** Reads OWNER/NAME, or the address of the model's page. */
export function parseRepo(typed: string): string {
  const repo = typed.trim().replace(/^https?:\/\/[^/]+\/|\/+$/g, '');
  if (!REPO_NAME.test(repo)) throw new UserError(`--repo ${typed} is not of the form OWNER/NAME`);
  return pinnedInRepo(repo)?.repo ?? repo;
}

export function repositoryOf(repo = K3_REPO, typed?: string): Repository {
  const commit = pinnedInRepo(repo)?.revision;
  const revision = typed?.trim() ?? commit ?? 'main';
  if (!/^\w[\w./-]{0,199}$/.test(revision)) throw new UserError(`--revision "${revision}" is no branch, tag or commit`);
  return { repo, revision: commit && abbreviates(revision, commit) ? commit : revision };
}

export function isSameRelease(manifest: InstallManifest, repo = manifest.repo, revision = manifest.ref): boolean {
  return repo === manifest.repo && (revision === manifest.ref || abbreviates(revision, manifest.revision));
}

/** The built-in hashes of the pinned release take precedence over a mirror's listing. */
function withPinnedHashes(release: PinnedRelease, listed: readonly ReleaseFile[], endpoint: string): ReleaseFile[] {
  const pinned = release.files.filter((file) => file.hash);
  const differs = ({ name, bytes, hash }: ReleaseFile): boolean =>
    !listed.some(
      (file) => file.name === name && file.bytes === bytes && (file.hash?.length !== 64 || file.hash === hash),
    );
  const wrong = pinned.find(differs);
  if (wrong)
    throw new UserError(`${endpoint} does not have ${wrong.name} as ${release.name} was released; check HF_ENDPOINT`);
  return listed.map((file) => pinned.find(({ name }) => name === file.name) ?? file);
}

/** A dry run of the pinned release makes no request. */
export async function describeRelease(hub: HubClient, asked: Repository, isDryRun: boolean): Promise<Release> {
  const ref = asked.revision;
  const known = pinnedAt(asked);
  if (isDryRun && known) return { ...asked, ref, files: [...known.files], config: known.config };
  const listing = await listRepository(hub, asked, SMALL_FILES, true);
  const config = parseConfig(await fetchConfig(hub, listing), `config.json of ${asked.repo}`);
  const pinned = pinnedAt(listing);
  const files = pinned ? withPinnedHashes(pinned, listing.files, hub.endpoint) : [...listing.files];
  const absent = REQUIRED_FILES.find((name) => !files.some((file) => file.name === name));
  if (absent ?? !files.some(isShard)) throw new UserError(`${asked.repo} has no ${absent ?? 'model-*.safetensors'}`);
  return { ...listing, ref, files, config };
}

export async function recordedRelease(hub: HubClient, root: string, manifest: InstallManifest): Promise<Release> {
  const { repo, ref, revision, files } = manifest;
  const pinned = pinnedAt(manifest);
  if (pinned) return { repo, ref, revision, files, config: pinned.config };
  const isAtHand = existsSync(join(metadataFolder(root), 'config.json'));
  return {
    repo,
    ref,
    revision,
    files,
    config: isAtHand ? readConfig(root) : parseConfig(await fetchConfig(hub, manifest)),
  };
}
