// Checks the address to listen on. This comes before the model is loaded, since loading may take minutes.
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

export async function checkAddress(settings: ListenSettings): Promise<{ address: string; policy: AccessPolicy }> {
  const { host, port, apiKey, allowUnauthenticated } = settings;
  // The key is checked here because a flag parser's error message would quote it.
  if (apiKey !== undefined && !/^[!-~]+$/.test(apiKey)) {
    throw new UserError('the API key must be one or more printable ASCII characters, with no spaces');
  }
  if (host === '') throw new UserError('--host is empty');
  const { address } = await lookup(host, { verbatim: false }).catch((error: unknown) => cannotListen(error, settings));
  const isLoopback = isLoopbackAddress(address);
  if (!isLoopback && apiKey === undefined && !allowUnauthenticated) {
    throw new UserError(
      `--host ${host} lets other machines in; give --api-key, or --allow-unauthenticated to go without`,
    );
  }
  await tryListening(address, port).catch((error: unknown) => cannotListen(error, settings));
  return { address, policy: { apiKey, loopbackHost: isLoopback ? host : undefined } };
}
