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
  /** The values of --allow-host and --allow-origin, in lower case. */
  readonly hosts?: readonly string[];
  readonly origins?: readonly string[];
}

const forbidden = (message: string): ApiError => new ApiError({ status: 403, message, code: 'foreign_request' });

/** Stops DNS rebinding: another site can point its own name at 127.0.0.1, but the Host header still shows that name. */
function isAllowedHost(header: string, names: readonly string[]): boolean {
  const name = /^(?:\[([\da-f:.]+)\]|([^:]+))(?::\d+)?$/.exec(header)?.slice(1).join('') ?? '';
  return name === 'localhost' || names.includes(name) || isLoopbackAddress(name);
}

const hasAllowedOrigin = ({ origin }: IncomingHttpHeaders, { origins = [] }: AccessPolicy): boolean =>
  origin !== undefined && origins.includes(origin.toLowerCase());

export function checkOrigin(headers: IncomingHttpHeaders, policy: AccessPolicy): void {
  const { apiKey, loopbackHost, hosts = [] } = policy;
  const host = headers.host?.toLowerCase() ?? '';
  if (loopbackHost !== undefined && !isAllowedHost(host, [loopbackHost.toLowerCase(), ...hosts])) {
    throw forbidden(
      'The Host header must name this machine, as localhost or 127.0.0.1; --allow-host allows another name.',
    );
  }
  // Beyond loopback a proxy may rewrite Host, so Origin cannot be compared with it. The key keeps other sites out.
  if (headers.origin === undefined || (loopbackHost === undefined && apiKey !== undefined)) return;
  if (headers.origin.toLowerCase().replace(/^https?:\/\//, '') !== host && !hasAllowedOrigin(headers, policy)) {
    throw forbidden('Requests from pages of another Origin are refused; --allow-origin allows one.');
  }
}

/** The headers that let a page of an allowed origin call the server and read its answers. */
export function corsHeaders(headers: IncomingHttpHeaders, policy: AccessPolicy): Record<string, string> | undefined {
  if (!hasAllowedOrigin(headers, policy)) return undefined;
  return {
    'access-control-allow-origin': headers.origin ?? '',
    'access-control-allow-methods': 'GET, POST, DELETE',
    'access-control-allow-headers': headers['access-control-request-headers'] ?? '',
    'access-control-allow-private-network': 'true',
    'access-control-expose-headers': 'retry-after',
    'access-control-max-age': '600',
    vary: 'origin, access-control-request-headers',
  };
}

const digest = (text: string): Buffer => createHash('sha256').update(text).digest();

export function holdsKey(headers: IncomingHttpHeaders, { apiKey }: AccessPolicy): boolean {
  if (apiKey === undefined) return true;
  const bearer = /^bearer +(.*)$/i.exec(headers.authorization ?? '')?.[1];
  return [bearer, headers['x-api-key']].some((given = '') => timingSafeEqual(digest(String(given)), digest(apiKey)));
}

export const KEY_CHALLENGE = { 'www-authenticate': 'Bearer realm="deltafin"' };

export const missingKey = (): ApiError =>
  new ApiError({
    status: 401,
    message: 'Send the server’s API key as "Authorization: Bearer KEY" or "x-api-key: KEY".',
    code: 'invalid_api_key',
    headers: KEY_CHALLENGE,
  });
