// Requests to the Hugging Face hub or a mirror: redirects, signed URLs, the token and rate limits.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { getProxyForUrl } from 'proxy-from-env';
import { Agent, fetch, ProxyAgent, type Dispatcher, type Response } from 'undici';
import { UserError } from '../../support/errors.js';
import { readTextFile } from '../../support/text-file.js';
import { hubHome } from './cache.js';
import { DEFAULT_DEADLINE_MS, TimedBody } from './deadline.js';
import type { Repository } from '../install/manifest.js';

const DEFAULT_ENDPOINT = 'https://huggingface.co';
const MAX_REDIRECTS = 10;
const MAX_RATE_LIMITED_TRIES = 20;
const MAX_PAUSE_SECONDS = 600;
/** The URL that was kept, and a fresh one. */
const SIGNED_URL_TRIES = 2;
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

interface Token {
  readonly text: string;
  /** HF_TOKEN, or the path of a file. */
  readonly source: string;
}

function readToken(): Token | undefined {
  const file = process.env.HF_TOKEN_PATH || join(hubHome(), 'token');
  const given = process.env.HF_TOKEN?.trim();
  const token = given || (existsSync(file) ? readTextFile(file, 4096).trim() : '');
  if (/[^\x21-\x7e]/.test(token)) throw new UserError(`the token in HF_TOKEN or ${file} has a character no token has`);
  return token ? { text: token, source: given ? 'HF_TOKEN' : file } : undefined;
}

function redirectOf({ status, headers, url }: Response): URL | undefined {
  const location = REDIRECTS.includes(status) && headers.get('location');
  return location ? new URL(location, url) : undefined;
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
  private token = readToken();
  /** By proxy address; the empty one is for direct connections. */
  private readonly dispatchers = new Map<string, Dispatcher>();
  private readonly pausedUntil = new Map<string, number>();
  private readonly resolvedUrls = new Map<string, Promise<string | undefined>>();

  /** `deadlineMs` is how long a response's headers may take, and each further PROGRESS_BYTES of its body. */
  constructor(
    readonly endpoint: string,
    readonly onWarning: (message: string) => void,
    private readonly deadlineMs = DEFAULT_DEADLINE_MS,
  ) {}

  /** Follows redirects. A HEAD request stops at the hub's own answer, since only that one describes the file. */
  async follow(url: string, request: HubRequest = {}): Promise<Response> {
    let current = new URL(url);
    for (let hop = 0; hop <= MAX_REDIRECTS; hop++) {
      const response = await this.send(current, request);
      const next = redirectOf(response);
      if (!next || (request.method === 'HEAD' && response.headers.has('x-linked-size'))) return response;
      await discard(response);
      current = next;
    }
    throw new UserError(`${url} redirects without end`);
  }

  /** Reuses the signed URL that the hub redirects to until it expires, since only the hub's answers are rate-limited. */
  async getRange(url: string, request: HubRequest): Promise<Response> {
    for (let tries = 0; tries < SIGNED_URL_TRIES; tries++) {
      const resolving = this.resolvedUrls.get(url) ?? this.resolve(url, request.signal);
      this.resolvedUrls.set(url, resolving);
      let isUsable = false;
      try {
        const resolved = await resolving;
        if (resolved === undefined) break;
        const response = await this.follow(resolved, request);
        isUsable = resolved === url || !EXPIRED.includes(response.status);
        if (isUsable) return response;
        await discard(response);
      } finally {
        if (!isUsable && this.resolvedUrls.get(url) === resolving) this.resolvedUrls.delete(url);
      }
    }
    // The server refuses HEAD, or signs for one method only. Asked directly, it serves the range or says why not.
    return this.follow(url, request);
  }

  bodyOf(response: Response): TimedBody {
    return new TimedBody(response, this.deadlineMs);
  }

  async close(): Promise<void> {
    await Promise.all([...this.dispatchers.values()].map((dispatcher) => dispatcher.destroy()));
  }

  /** Asks without Range, since the hub binds a signed URL to the range that it was asked with, and refuses any other. */
  private async resolve(url: string, signal?: AbortSignal): Promise<string | undefined> {
    const response = await this.follow(url, { method: 'HEAD', signal });
    return redirectOf(response)?.href ?? (response.ok ? response.url : undefined);
  }

  private dispatcherFor(url: URL): Dispatcher {
    const usesProxy = url.protocol === 'https:' && Boolean(process.env.https_proxy || process.env.HTTPS_PROXY);
    const proxy = usesProxy ? getProxyForUrl(url.href) : '';
    if (proxy && !/^https?:/.test(proxy)) throw new UserError('HTTPS_PROXY must be an http or https address');
    const dispatcher = this.dispatchers.get(proxy) ?? (proxy ? new ProxyAgent(proxy) : new Agent());
    this.dispatchers.set(proxy, dispatcher);
    return dispatcher;
  }

  /** The hub refuses a stale token even for a public repository, which it would serve with none. */
  private async send(url: URL, request: HubRequest): Promise<Response> {
    const token = url.origin === this.tokenOrigin ? this.token : undefined;
    const response = await this.sendWithinQuota(url, request, token);
    if (!token || response.status !== 401) return response;
    await discard(response);
    const anonymous = await this.sendWithinQuota(url, request);
    if (this.token && anonymous.status < 400) {
      this.token = undefined;
      this.onWarning(`${url.host} refused the token in ${token.source}; going on without it`);
    }
    return anonymous;
  }

  private async sendWithinQuota(url: URL, request: HubRequest, token?: Token): Promise<Response> {
    if (!/^https?:$/.test(url.protocol)) throw new UserError(`the server sent deltafin to a ${url.protocol} address`);
    const quota = `${url.origin} ${url.pathname.includes('/api/models/') ? 'api' : 'files'}`;
    for (let tries = 1; ; tries++) {
      const wait = (this.pausedUntil.get(quota) ?? 0) - Date.now();
      if (wait > 0) await sleep(wait, undefined, { signal: request.signal });
      const response = await this.sendOnce(url, request, token);
      this.pause(quota, url, pauseSeconds(response));
      if (response.status !== 429 || tries === MAX_RATE_LIMITED_TRIES) return response;
      await discard(response);
    }
  }

  private async sendOnce(url: URL, { method, headers, signal }: HubRequest, token?: Token): Promise<Response> {
    const late = new AbortController();
    const timer = setTimeout(() => late.abort(new Error(`no answer in ${this.deadlineMs / 1000} s`)), this.deadlineMs);
    try {
      return await fetch(url, {
        method,
        headers: { ...headers, ...(token && { authorization: `Bearer ${token.text}` }), 'accept-encoding': 'identity' },
        signal: AbortSignal.any(signal ? [signal, late.signal] : [late.signal]),
        redirect: 'manual',
        dispatcher: this.dispatcherFor(url),
      });
    } finally {
      clearTimeout(timer);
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
