// Decides who may use the server: it checks the API key, and keeps other sites' pages away from a local server.
import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { BlockList, isIP } from 'node:net';
import { ApiError } from './api-error.js';

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

export function isLoopbackAddress(address: string): boolean {
  const family = isIP(address);
  return family !== 0 && LOOPBACK.check(address, family === 6 ? 'ipv6' : 'ipv4');
}

export interface AccessPolicy {
  readonly apiKey?: string;
  /** The value of --host, when it is a loopback address or resolves to one. */
  readonly loopbackHost?: string;
}

const forbidden = (message: string): ApiError => new ApiError({ status: 403, message, code: 'foreign_request' });

/** Stops DNS rebinding: another site can point its own name at 127.0.0.1, but the Host header still shows that name. */
function isLocalHost(header: string, loopbackHost: string): boolean {
  const name = /^(?:\[([\da-f:.]+)\]|([^:]+))(?::\d+)?$/.exec(header)?.slice(1).join('') ?? '';
  return name === 'localhost' || name === loopbackHost.toLowerCase() || isLoopbackAddress(name);
}

export function checkOrigin(headers: IncomingHttpHeaders, { apiKey, loopbackHost }: AccessPolicy): void {
  const host = headers.host?.toLowerCase() ?? '';
  if (loopbackHost !== undefined && !isLocalHost(host, loopbackHost)) {
    throw forbidden('The Host header must name this machine, as localhost or 127.0.0.1.');
  }
  // Beyond loopback a proxy may rewrite Host, so Origin cannot be compared with it. The key keeps other sites out.
  if (headers.origin === undefined || (loopbackHost === undefined && apiKey !== undefined)) return;
  if (headers.origin.toLowerCase().replace(/^https?:\/\//, '') !== host) {
    throw forbidden('Requests from pages of another Origin are refused.');
  }
}

const digest = (text: string): Buffer => createHash('sha256').update(text).digest();

export function holdsKey(headers: IncomingHttpHeaders, { apiKey }: AccessPolicy): boolean {
  if (apiKey === undefined) return true;
  const given = /^bearer +(.*)$/i.exec(headers.authorization ?? '')?.[1] ?? '';
  return timingSafeEqual(digest(given), digest(apiKey));
}

export const KEY_CHALLENGE = { 'www-authenticate': 'Bearer realm="deltafin"' };

export const missingKey = (): ApiError =>
  new ApiError({
    status: 401,
    message: 'Send the server’s API key as "Authorization: Bearer KEY".',
    code: 'invalid_api_key',
    headers: KEY_CHALLENGE,
  });
