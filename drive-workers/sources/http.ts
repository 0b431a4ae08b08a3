// Plain HTTP requests for byte ranges, and the checks that a stock server's answer must pass.
import { STATUS_CODES } from 'node:http';
import { request } from 'undici';

export interface HttpResponse {
  readonly status: number;
  readonly headers: { get(name: string): string | null };
  readonly body: AsyncIterable<Uint8Array>;
}

const MAX_REDIRECTIONS = 5;

/** Abort `signal` to drop a body that was not read to its end. */
export async function httpGet(
  url: string,
  headers: Record<string, string>,
  signal: AbortSignal,
): Promise<HttpResponse> {
  const response = await request(url, { headers, signal, maxRedirections: MAX_REDIRECTIONS });
  response.body.on('error', () => undefined); // A reader sees it anyway; without one it would end the thread.
  return {
    status: response.statusCode,
    headers: { get: (name) => response.headers[name]?.toString() ?? null },
    body: response.body,
  };
}

export const rangeHeaders = (offset: number, length: number): Record<string, string> => ({
  range: `bytes=${offset}-${offset + length - 1}`,
  'accept-encoding': 'identity',
});

export const describeStatus = (status: number): string => `the server answered ${status} ${STATUS_CODES[status] ?? ''}`;

/** Throws unless the response is exactly that range. Returns the size of the whole file, or NaN if it is not given. */
export function checkRange({ status, headers }: HttpResponse, offset: number, length: number): number {
  if (status === 200) throw new Error('the server ignores Range requests');
  if (status === 416) throw new Error('the file is cut short');
  if (status !== 206) throw new Error(describeStatus(status));
  const [, first, last, size] = (/^bytes (\d+)-(\d+)\/(\d+|\*)$/i.exec(headers.get('content-range') ?? '') ?? []).map(
    Number,
  );
  if (first === offset && size < offset + length) throw new Error('the file is cut short');
  if (first !== offset || last !== offset + length - 1) throw new Error('the server sent another range than was asked');
  if ((headers.get('content-encoding') ?? 'identity') !== 'identity') throw new Error('the server compressed the file');
  return size;
}

/** Fills `into` exactly. `onBytes` is called as they arrive. */
export async function receive(
  { body }: HttpResponse,
  into: Uint8Array,
  onBytes?: (bytes: number) => void,
): Promise<void> {
  let filled = 0;
  for await (const chunk of body) {
    if (filled + chunk.length > into.length) throw new Error('the server sent more than was asked');
    into.set(chunk, filled);
    filled += chunk.length;
    onBytes?.(chunk.length);
  }
  if (filled < into.length) throw new Error('the server sent less than was asked');
}
