// A loopback stand-in for the Hugging Face hub: two origins, paging, rate limits, and signed URLs that expire and that
// are bound to the Range which they were resolved with.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream, readdirSync, statSync } from 'node:fs';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';

export const EMULATED_COMMIT = 'c0ffee'.padEnd(40, '0');
const PAGE_ENTRIES = 5;

export interface HubBehaviour {
  /** How many requests the hub's own origin answers in a window of one second. */
  quota?: number;
  /** A signed URL answers this many requests, then 403. */
  signedUses?: number;
  /** Makes every repository gated. Without it they are public, and any token is refused as stale. */
  token?: string;
  /** HEAD gets 405, as on some mirrors. */
  refusesHead?: boolean;
  ignoresRange?: boolean;
  /** Entries to add to every listing. */
  extraEntries?: readonly object[];
  /** Sees each run of a file's bytes as it is sent, and may change it. Returning true cuts the connection after it. */
  onBytes?: (name: string, offset: number, bytes: Buffer) => boolean | undefined;
}

export interface LoggedRequest {
  readonly origin: 'hub' | 'cdn';
  readonly method?: string;
  readonly path: string;
  readonly authorization?: string;
  readonly response: ServerResponse;
}

interface HostedFile {
  readonly name: string;
  readonly path: string;
  readonly size: number;
  readonly isLarge: boolean;
  readonly hash: string;
}

async function host(folder: string, name: string): Promise<HostedFile> {
  const path = join(folder, name);
  const { size } = statSync(path);
  const isLarge = /\.(safetensors|model|index\.json)$/.test(name);
  const hash = isLarge ? createHash('sha256') : createHash('sha1').update(`blob ${size}\0`);
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) hash.update(chunk as Buffer);
  return { name, path, size, isLarge, hash: hash.digest('hex') };
}

function entryOf({ name, size, isLarge, hash }: HostedFile): object {
  const lfs = isLarge ? { oid: hash, size, pointerSize: 135 } : undefined;
  return { type: 'file', path: name, size, oid: isLarge ? hash.slice(0, 40) : hash, lfs };
}

const originOf = (server: Server): string => `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

const refuse = (response: ServerResponse, status: number, code: string): ServerResponse =>
  response.writeHead(status, { 'x-error-code': code }).end();

export class EmulatedHub {
  readonly requests: LoggedRequest[] = [];
  private readonly hub = this.serverFor('hub');
  private readonly cdn = this.serverFor('cdn');
  private readonly signed: { readonly file: HostedFile; readonly range?: string; uses: number }[] = [];
  private window = { end: 0, used: 0 };

  private constructor(
    private readonly repos: ReadonlyMap<string, readonly HostedFile[]>,
    readonly behaviour: HubBehaviour,
  ) {}

  /** `folders` gives each repository's files. They are served at `main` and at any whole commit id. */
  static async start(folders: Readonly<Record<string, string>>, behaviour: HubBehaviour = {}): Promise<EmulatedHub> {
    const repos = new Map<string, HostedFile[]>();
    for (const [repo, folder] of Object.entries(folders)) {
      repos.set(repo, await Promise.all(readdirSync(folder).map((name) => host(folder, name))));
    }
    const emulated = new EmulatedHub(repos, behaviour);
    await Promise.all([emulated.hub, emulated.cdn].map((server) => once(server.listen(0, '127.0.0.1'), 'listening')));
    return emulated;
  }

  get endpoint(): string {
    return originOf(this.hub);
  }

  close(): void {
    for (const server of [this.hub, this.cdn]) server.close().closeAllConnections();
  }

  private serverFor(origin: LoggedRequest['origin']): Server {
    return createServer((request, response) => {
      const { method, url: path = '/', headers } = request;
      this.requests.push({ origin, method, path, authorization: headers.authorization, response });
      const url = new URL(path, this.endpoint);
      if (origin === 'hub') return this.answer(url, request, response);
      const grant = this.signed.at(Number(url.searchParams.get('Signature')));
      if (!grant || ++grant.uses > (this.behaviour.signedUses ?? Infinity)) return response.writeHead(403).end();
      if (grant.range && grant.range !== headers.range)
        return response.writeHead(403).end('Auth failed: invalid range');
      return this.send(grant.file, request, response.setHeader('etag', `"${'e'.repeat(64)}"`));
    });
  }

  private isOverQuota(response: ServerResponse): boolean {
    const { quota = 3000 } = this.behaviour;
    if (Date.now() >= this.window.end) this.window = { end: Date.now() + 1000, used: 0 };
    const left = quota - ++this.window.used;
    response.setHeader('ratelimit', `"resolvers";r=${Math.max(0, left)};t=1`);
    return left < 0;
  }

  private answer(url: URL, request: IncomingMessage, response: ServerResponse): ServerResponse {
    if (this.isOverQuota(response)) return response.writeHead(429).end();
    const route = /^\/(?:api\/models\/|(api\/resolve-cache\/))?([^/]+\/[^/]+)\/(tree|resolve)\/([^/]+)\/?(.*)$/;
    const [, isCachePath, repo, kind, revision, name] = route.exec(url.pathname) ?? [];
    const files = this.repos.get(repo);
    const { token, extraEntries = [] } = this.behaviour;
    if (this.behaviour.refusesHead && request.method === 'HEAD') return response.writeHead(405).end();
    if (!token && request.headers.authorization) return response.writeHead(401).end();
    if (!files) return refuse(response, 404, 'RepoNotFound');
    if (token && request.headers.authorization !== `Bearer ${token}`) return refuse(response, 401, 'GatedRepo');
    if (!/^(main|[\da-f]{40})$/.test(revision)) return refuse(response, 404, 'RevisionNotFound');
    if (kind === 'tree') return this.sendPage([...files.map(entryOf), ...extraEntries], url, response);

    const file = files.find((candidate) => candidate.name === name);
    if (!file) return refuse(response, 404, 'EntryNotFound');
    response.setHeader('x-repo-commit', revision === 'main' ? EMULATED_COMMIT : revision);
    if (isCachePath) return this.send(file, request, response.setHeader('etag', `W/"${file.hash}"`));
    if (!file.isLarge) return response.writeHead(307, { location: `/api/resolve-cache${url.pathname}` }).end();
    const signature = this.signed.push({ file, range: request.headers.range, uses: 0 }) - 1;
    const location = `${originOf(this.cdn)}/${file.hash}?Signature=${signature}`;
    return response.writeHead(302, { location, 'x-linked-size': file.size, 'x-linked-etag': `"${file.hash}"` }).end();
  }

  private sendPage(entries: readonly object[], url: URL, response: ServerResponse): ServerResponse {
    const start = Number(url.searchParams.get('cursor'));
    url.searchParams.set('cursor', String(start + PAGE_ENTRIES));
    if (start + PAGE_ENTRIES < entries.length) response.setHeader('link', `<${url.href}>; rel="next"`);
    return response.end(JSON.stringify(entries.slice(start, start + PAGE_ENTRIES)));
  }

  private send({ name, path, size }: HostedFile, request: IncomingMessage, response: ServerResponse): ServerResponse {
    const { behaviour } = this;
    const range = behaviour.ignoresRange ? null : /^bytes=(\d+)-(\d+)$/.exec(request.headers.range ?? '');
    const [start, end] = range ? [Number(range[1]), Math.min(Number(range[2]), size - 1)] : [0, size - 1];
    if (start >= size) return response.writeHead(416).end();
    if (range) response.setHeader('content-range', `bytes ${start}-${end}/${size}`);
    response.writeHead(range ? 206 : 200, { 'content-length': end - start + 1 });
    if (request.method === 'HEAD') return response.end();

    async function* watched(): AsyncGenerator<Buffer> {
      let offset = start;
      const highWaterMark = Math.max(1 << 15, Math.min(1 << 20, Math.floor(size / 64)));
      for await (const bytes of createReadStream(path, { start, end, highWaterMark }) as AsyncIterable<Buffer>) {
        const cuts = behaviour.onBytes?.(name, offset, bytes);
        offset += bytes.length;
        yield bytes;
        if (cuts) throw new Error('cut');
      }
    }
    pipeline(watched, response).catch(() => response.destroy());
    return response;
  }
}
