// Checks the address to listen on, and who may call it. This comes before the model is loaded, which may take minutes.
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { createServer, isIPv6 } from 'node:net';
import { codeOf, messageOf, UserError } from '../support/errors.js';
import { isLoopbackAddress, type AccessPolicy } from './access.js';

export interface ListenSettings {
  readonly host: string;
  readonly port: number;
  readonly apiKey?: string;
  readonly allowUnauthenticated?: boolean;
  readonly allowHost?: readonly string[];
  readonly allowOrigin?: readonly string[];
}

const PROBLEMS: Partial<Record<string, string>> = {
  EADDRINUSE: 'the port is in use; choose another with --port',
  EACCES: 'this user may not open that port; choose another with --port',
  EADDRNOTAVAIL: 'it is not an address of this machine',
  ENOTFOUND: 'no such host',
};

export const urlOf = (host: string, port: number): string => `http://${isIPv6(host) ? `[${host}]` : host}:${port}`;

export function cannotListen(error: unknown, { host, port }: ListenSettings): never {
  throw new UserError(`cannot listen on ${urlOf(host, port)}: ${PROBLEMS[codeOf(error) ?? ''] ?? messageOf(error)}`);
}

async function tryListening(address: string, port: number): Promise<void> {
  const probe = createServer((socket) => socket.destroy()).listen(port, address);
  await once(probe, 'listening');
  await once(probe.close(), 'close');
}

/** A port is ignored, since a container or a proxy may map it to another. */
function hostName(given: string): string {
  const name = /^([a-z\d_.-]+)(?::\d+)?$/.exec(given.trim().toLowerCase())?.[1];
  if (name === undefined) throw new UserError(`--allow-host ${given}: give a name, such as host.docker.internal`);
  return name;
}

/** The origin as a browser sends it: with no path, and with no port when that is the scheme's own. */
function originOf(given: string): string {
  const origin = /^([a-z][a-z\d+.-]*:\/\/[^\s/*?#@]+)\/?$/.exec(given.trim().toLowerCase())?.[1];
  if (origin === undefined || !URL.canParse(origin)) {
    throw new UserError(`--allow-origin ${given}: give a scheme and a host, such as http://localhost:3000`);
  }
  return /^https?:/.test(origin) ? new URL(origin).origin : origin;
}

export async function checkAddress(settings: ListenSettings): Promise<{ address: string; policy: AccessPolicy }> {
  const { host, port, apiKey, allowUnauthenticated } = settings;
  // The key is checked here because a flag parser's error message would quote it.
  if (apiKey !== undefined && !/^[!-~]+$/.test(apiKey)) {
    throw new UserError('the API key must be one or more printable ASCII characters, with no spaces');
  }
  if (host === '') throw new UserError('--host is empty');
  const allowed = { hosts: settings.allowHost?.map(hostName), origins: settings.allowOrigin?.map(originOf) };
  const { address } = await lookup(host, { verbatim: false }).catch((error: unknown) => cannotListen(error, settings));
  const isLoopback = isLoopbackAddress(address);
  if (!isLoopback && apiKey === undefined && !allowUnauthenticated) {
    throw new UserError(
      `--host ${host} lets other machines in; give --api-key, or --allow-unauthenticated to go without`,
    );
  }
  await tryListening(address, port).catch((error: unknown) => cannotListen(error, settings));
  return { address, policy: { apiKey, loopbackHost: isLoopback ? host : undefined, ...allowed } };
}
