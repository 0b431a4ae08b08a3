// Asks the hub what a repository holds. Only names that the caller expects are kept, so no path comes from the server.
import { z } from 'zod';
import { UserError } from '../../support/errors.js';
import { INDEX_FILE } from '../../model/shards.js';
import { checkSchema, decodeText, readStream } from '../../support/text-file.js';
import { discard, fileUrl, type HubClient } from './client.js';
import { responseError, withRetries } from './errors.js';
import { fileSchema, isHash, SHARD_NAME, type ReleaseFile, type Repository } from '../install/manifest.js';

/** The first requests fail fast: the likeliest cause is a wrong address or no network. */
const RETRY_POLICY = { retries: 4 };
const MAX_ENTRIES = 100_000;
const MAX_PAGE_BYTES = 16 << 20;
const MAX_INDEX_BYTES = 256 << 20;

class NoListingError extends UserError {}

export interface Listing extends Repository {
  readonly files: readonly ReleaseFile[];
}

export function fetchText(hub: HubClient, repository: Repository, name: string, maxBytes: number): Promise<string> {
  const url = fileUrl(hub.endpoint, repository, name);
  return withRetries(url, RETRY_POLICY, async () => {
    const response = await hub.follow(url);
    if (response.ok) return decodeText(await readStream(hub.bodyOf(response), url, maxBytes));
    await discard(response);
    throw responseError(url, response);
  });
}

export async function fetchConfig(hub: HubClient, repository: Repository): Promise<unknown> {
  const text = await fetchText(hub, repository, 'config.json', 1 << 20);
  try {
    return JSON.parse(text);
  } catch {
    throw new UserError(
      `${fileUrl(hub.endpoint, repository, 'config.json')} is not JSON; check --repo and HF_ENDPOINT`,
    );
  }
}

/** A file's size, hash and commit, from the headers of a HEAD request. */
function describeFile(hub: HubClient, repository: Repository, name: string, isOptional = false) {
  const url = fileUrl(hub.endpoint, repository, name);
  return withRetries(url, RETRY_POLICY, async () => {
    const response = await hub.follow(url, { method: 'HEAD' });
    const { headers, status } = response;
    if (status === 404 && isOptional) return undefined;
    if (status >= 400) throw responseError(url, response);
    const isOwn = new URL(response.url).origin === new URL(url).origin;
    const tag = headers.get('x-linked-etag') ?? (isOwn && response.ok ? headers.get('etag') : null);
    const hash = tag?.replace(/^W\/|"/g, '').toLowerCase() ?? '';
    const bytes = Number(headers.get('x-linked-size') ?? headers.get('content-length') ?? NaN);
    return { file: { name, bytes, hash: isHash(hash) ? hash : undefined }, commit: headers.get('x-repo-commit') };
  });
}

async function listTree(hub: HubClient, { repo, revision }: Repository, wants: (name: string) => boolean) {
  const fetchPage = async (url: string): Promise<Response> => {
    const response = await hub.follow(url, { headers: { accept: 'application/json' } });
    if (response.ok) {
      const link = response.headers.get('link') ?? '';
      return new Response(await readStream(hub.bodyOf(response), url, MAX_PAGE_BYTES), { headers: { link } });
    }
    await discard(response);
    throw response.status === 404 && !response.headers.has('x-error-code')
      ? new NoListingError()
      : responseError(url, response);
  };
  const { listFiles } = await import('@huggingface/hub');
  const files = new Map<string, unknown>();
  let entries = 0;
  const options = { repo: { type: 'model', name: repo }, revision, hubUrl: hub.endpoint } as const;
  for await (const { type, path, size, oid, lfs } of listFiles({ ...options, fetch: fetchPage as typeof fetch })) {
    if (++entries > MAX_ENTRIES) throw new UserError(`${repo} lists more than ${MAX_ENTRIES} files`);
    if (type === 'file' && wants(path))
      files.set(path, { name: path, bytes: lfs?.size ?? size, hash: lfs?.oid ?? oid });
  }
  return [...files.values()];
}

/** A plain web server has no listing: the index names the shards, and each file is asked for its size. */
async function listByProbing(hub: HubClient, repository: Repository, names: readonly string[], withShards: boolean) {
  const index = withShards ? await fetchText(hub, repository, INDEX_FILE, MAX_INDEX_BYTES) : '';
  const shards = new Set(Array.from(index.matchAll(/:\s*"(model-[^"]+)"/g), ([, name]) => name));
  const files = [];
  for (const name of [...names, ...[...shards].filter((name) => SHARD_NAME.test(name))]) {
    files.push((await describeFile(hub, repository, name, !shards.has(name)))?.file);
  }
  return files.filter((file) => file !== undefined);
}

/** Lists those of `names` that exist, and the shards if asked. A branch is pinned to its commit, if the server names it. */
export async function listRepository(
  hub: HubClient,
  asked: Repository,
  names: readonly string[],
  withShards: boolean,
): Promise<Listing> {
  const commit = (await describeFile(hub, asked, 'config.json'))?.commit ?? '';
  const repository = { repo: asked.repo, revision: /^[\da-f]{40}$/.test(commit) ? commit : asked.revision };
  const wants = (name: string): boolean => names.includes(name) || (withShards && SHARD_NAME.test(name));
  const source = `the listing of ${asked.repo}`;
  const listed = await withRetries(source, RETRY_POLICY, () => listTree(hub, repository, wants)).catch(
    (error: unknown) => {
      if (error instanceof NoListingError) return listByProbing(hub, repository, names, withShards);
      throw error;
    },
  );
  const files = checkSchema(source, listed, z.array(fileSchema));
  return { ...repository, files: files.sort((a, b) => (a.name < b.name ? -1 : 1)) };
}
