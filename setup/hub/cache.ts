// Finds a model that the Hugging Face tools have already downloaded.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { K3_REPO, K3_TEXT_SHARDS } from '../releases/kimi-k3.js';
import { sizeOf } from '../install/layout.js';
import { SHARD_NAME, type ReleaseFile } from '../install/manifest.js';

export function hubHome(): string {
  return process.env.HF_HOME || join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'huggingface');
}

const repositoryFolder = (repo: string): string =>
  join(process.env.HF_HUB_CACHE || join(hubHome(), 'hub'), `models--${repo.replace('/', '--')}`);

/** The Hugging Face tools link a file into a snapshot only once it is whole, so presence is enough. */
function isComplete(snapshot: string): boolean {
  const names = readdirSync(snapshot).filter((name) => sizeOf(join(snapshot, name)));
  const shards = names.map((name) => SHARD_NAME.exec(name)).filter((match) => match !== null);
  if (shards.length === 0 || !names.includes('config.json') || !names.includes('tiktoken.model')) return false;
  const needed = Math.min(Number(shards[0][2]), K3_TEXT_SHARDS);
  return shards.filter((match) => Number(match[1]) <= needed).length === needed;
}

/** A complete snapshot of `repo`, at any revision; the one that `main` names comes first. */
export function findCachedSnapshot(repo = K3_REPO): string | undefined {
  const folder = repositoryFolder(repo);
  const [snapshots, mainRef] = [join(folder, 'snapshots'), join(folder, 'refs/main')];
  if (!existsSync(snapshots)) return undefined;
  const main = existsSync(mainRef) ? readFileSync(mainRef, 'utf8').trim() : undefined;
  return readdirSync(snapshots, { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .sort((a, b) => Number(b.name === main) - Number(a.name === main))
    .map((entry) => join(snapshots, entry.name))
    .find(isComplete);
}

/** The path of a file's content, if the cache has it from any revision. */
export function findCachedBlob(repo: string, { hash, bytes }: ReleaseFile): string | undefined {
  const blob = hash && join(repositoryFolder(repo), 'blobs', hash);
  return blob && sizeOf(blob) === bytes ? blob : undefined;
}
