// Requests to the Hugging Face hub or a mirror: redirects, signed URLs, the token and rate limits.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Agent, EnvHttpProxyAgent, fetch, type Dispatcher, type Response } from 'undici';
import { UserError } from '../../support/errors.js';
import { readTextFile } from '../../support/text-file.js';
import { hubHome } from './cache.js';
import type { Repository } from '../install/manifest.js';

const DEFAULT_ENDPOINT = 'https://huggingface.co';
const MAX_REDIRECTS = 10;
const MAX_RATE_LIMITED_TRIES = 20;
const MAX_PAUSE_SECONDS = 600;
const TIMEOUTS = { headersTimeout: 30_000, bodyTimeout: 30_000 };
const REDIRECTS = [301, 302, 303, 307, 308];
/** What a signed URL answers once it has expired. */
const EXPIRED = [400, 401, 403, 404, 410];

export interface HubRequest {
  readonly method?: 'GET' | 'HEAD';
  readonly headers?: Readonly<Record<string, string>>;
  readonly signal?: AbortSignal;
}

/** The hub's address: HF_ENDPOINT, else the one that an install has `recorded`, else huggingface.co. */
export function hubEndpoint(recorded = DEFAULT_ENDPOINT): string {
  const text = process.env.HF_ENDPOINT?.trim() || recorded;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search) {
    throw new UserError('HF_ENDPOINT must be a plain http or https address, such as https://huggingface.co');
  }
  return (url.origin + url.pathname).replace(/\/+$/, '');
}

export function fileUrl(endpoint: string, { repo, revision }: Repository, name: string): string {
  return `${endpoint}/${repo}/resolve/${encodeURIComponent(revision)}/${name}`;
}

function readToken(): string | undefined {
  const file = process.env.HF_TOKEN_PATH || join(hubHome(), 'token');
  const token = process.env.HF_TOKEN?.trim() || (existsSync(file) ? readTextFile(file, 4096).trim() : '');
  if (/[^\x21-\x7e]/.test(token)) throw new UserError(`the token in HF_TOKEN or ${file} has a character no token has`);
  return token || undefined;
}

/** How long the rate-limit headers ask us to wait before the next request. */
function pauseSeconds({ status, headers }: Response): number {
  const limit = headers.get('ratelimit') ?? '';
  if (status !== 429 && !/;\s*r=0\b/.test(limit)) return 0;
  const retryAfter = headers.get('retry-after') ?? '';
  const asked = /;\s*t=(\d+)/.exec(limit)?.[1] ?? retryAfter;
  const seconds = Number(asked) || (Date.parse(retryAfter) - Date.now()) / 1000 || 0;
  return Math.min(MAX_PAUSE_SECONDS, Math.max(1, seconds));
}

export const discard = (response: Response): Promise<void> | undefined =>
  response.body?.cancel().catch(() => undefined);

export class HubClient {
  /** The only origin that gets the token. `endpoint` may come from a model's folder, which anyone can have written. */
  private readonly tokenOrigin = new URL(hubEndpoint()).origin;
  private readonly token = readToken();
  private readonly direct = new Agent(TIMEOUTS);
  private proxied?: Dispatcher;
  private readonly pausedUntil = new Map<string, number>();
  private readonly resolvedUrls = new Map<string, string>();
  private readonly resolving = new Map<string, Promise<unknown>>();

  constructor(
    readonly endpoint: string,
    readonly onWarning: (message: string) => void,
  ) {}

  /** Follows redirects. A HEAD request stops at the hub's own answer, since only that one describes the file. */
  async follow(url: string, request: HubRequest = {}): Promise<Response> {
    let current = new URL(url);
    for (let hop = 0; hop <= MAX_REDIRECTS; hop++) {
      const response = await this.send(current, request);
      const location = REDIRECTS.includes(response.status) && response.headers.get('location');
      if (!location) return response;
      const next = new URL(location, current);
      if (request.method === 'HEAD' && response.headers.has('x-linked-size')) return response;
      await discard(response);
      current = next;
    }
    throw new UserError(`${url} redirects without end`);
  }

  /** Reuses the signed URL that the hub redirects to until it expires, since only the hub's answers are rate-limited. */
  async getFile(url: string, request: HubRequest): Promise<Response> {
    for (;;) {
      while (this.resolving.has(url)) await this.resolving.get(url);
      const resolved = this.resolvedUrls.get(url);
      if (resolved === undefined) return this.resolve(url, request);
      const response = await this.follow(resolved, request).catch((error: unknown) => {
        this.forget(url, resolved);
        throw error;
      });
      if (resolved === url || !EXPIRED.includes(response.status)) return response;
      await discard(response);
      this.forget(url, resolved);
    }
  }

  async close(): Promise<void> {
    await Promise.all([this.direct.destroy(), this.proxied?.destroy()]);
  }

  private forget(url: string, resolved: string): void {
    if (this.resolvedUrls.get(url) === resolved) this.resolvedUrls.delete(url);
  }

  private async resolve(url: string, request: HubRequest): Promise<Response> {
    const pending = this.follow(url, request)
      .then((response) => {
        if (response.ok) this.resolvedUrls.set(url, response.url);
        return response;
      })
      .finally(() => this.resolving.delete(url));
    this.resolving.set(url, Promise.allSettled([pending]));
    return pending;
  }

  private dispatcherFor(url: URL): Dispatcher {
    if (url.protocol !== 'https:' || !(process.env.https_proxy || process.env.HTTPS_PROXY)) return this.direct;
    return (this.proxied ??= new EnvHttpProxyAgent(TIMEOUTS));
  }

  private async send(url: URL, { method, headers, signal }: HubRequest): Promise<Response> {
    if (!/^https?:$/.test(url.protocol)) throw new UserError(`the server sent deltafin to a ${url.protocol} address`);
    const quota = `${url.origin} ${url.pathname.includes('/api/models/') ? 'api' : 'files'}`;
    const authorization = this.token && url.origin === this.tokenOrigin && { authorization: `Bearer ${this.token}` };
    for (let tries = 1; ; tries++) {
      const wait = (this.pausedUntil.get(quota) ?? 0) - Date.now();
      if (wait > 0) await sleep(wait, undefined, { signal });
      const response = await fetch(url, {
        method,
        headers: { ...headers, ...authorization, 'accept-encoding': 'identity' },
        // Each request adds a listener to its signal, and a download makes a hundred thousand.
        signal: signal && AbortSignal.any([signal]),
        redirect: 'manual',
        dispatcher: this.dispatcherFor(url),
      });
      this.pause(quota, url, pauseSeconds(response));
      if (response.status !== 429 || tries === MAX_RATE_LIMITED_TRIES) return response;
      await discard(response);
    }
  }

  private pause(quota: string, url: URL, seconds: number): void {
    if (seconds === 0) return;
    const until = this.pausedUntil.get(quota) ?? 0;
    if (seconds >= 10 && until < Date.now()) {
      this.onWarning(`waiting ${Math.ceil(seconds)} s for the rate limit of ${url.host}; HF_TOKEN raises it`);
    }
    this.pausedUntil.set(quota, Math.max(until, Date.now() + seconds * 1000));
  }
}
