// Small reads of a path or a URL, for finding out what a drive holds. A file that is not there gives undefined.
import { stat } from 'node:fs/promises';
import { codeOf, messageOf, UserError } from '../../support/errors.js';
import { readRange, unreadable, withFile } from '../../support/files.js';
import { formatBytes } from '../../support/units.js';
import { LEAST_ANSWER_BYTES } from '../deadline.js';
import { isUrl } from '../holder.js';
import type { HttpResponse } from './http.js';

const TIMEOUT_MS = 10_000;
/** S3 answers 403 for a missing key unless the bucket may be listed. */
const ABSENT_STATUSES = [403, 404, 410];
const ABSENT_CODES: unknown[] = ['ENOENT', 'ENOTDIR'];
const ERROR_PAGE_BYTES = 65536;

/** A server is down or in trouble, as opposed to holding the wrong thing. */
export class Unreachable extends UserError {}

export interface Slice {
  readonly bytes: Buffer;
  /** Of the whole file; NaN if a server does not say. */
  readonly fileBytes: number;
}

export const childOf = (folder: string, name: string): string =>
  `${folder}/${isUrl(folder) ? encodeURIComponent(name) : name}`;

async function absentOr<Result>(reading: Promise<Result>): Promise<Result | undefined> {
  try {
    return await reading;
  } catch (error) {
    if (error instanceof UserError && ABSENT_CODES.includes(codeOf(error.cause))) return undefined;
    throw error;
  }
}

/** Undefined once there are more than `maxBytes`. */
async function collect(
  { body }: HttpResponse,
  maxBytes: number,
  onBytes?: (bytes: number) => void,
): Promise<Buffer | undefined> {
  const chunks: Uint8Array[] = [];
  let length = 0;
  for await (const chunk of body) {
    if ((length += chunk.length) > maxBytes) return undefined;
    chunks.push(chunk);
    onBytes?.(chunk.length);
  }
  return Buffer.concat(chunks);
}

async function get<Result>(
  url: string,
  headers: Record<string, string>,
  use: (response: HttpResponse, onBytes: (bytes: number) => void) => Promise<Result>,
): Promise<Result | undefined> {
  const { describeStatus, httpGet } = await import('./http.js');
  const download = new AbortController();
  const silence = setTimeout(() => download.abort(), TIMEOUT_MS);
  let sinceAnswer = 0;
  function onBytes(bytes: number): void {
    if ((sinceAnswer += bytes) < LEAST_ANSWER_BYTES) return;
    sinceAnswer = 0;
    silence.refresh();
  }
  try {
    const response = await httpGet(url, headers, download.signal);
    if (response.status >= 500) throw new Unreachable(`cannot read ${url}: ${describeStatus(response.status)}`);
    if (!ABSENT_STATUSES.includes(response.status)) return await use(response, onBytes);
    await collect(response, ERROR_PAGE_BYTES); // Keeps the connection.
    return undefined;
  } catch (error) {
    if (error instanceof UserError) throw error;
    if (download.signal.aborted) {
      const cause = sinceAnswer > 0 ? `only ${formatBytes(sinceAnswer)} in` : 'no answer for';
      throw new Unreachable(`cannot read ${url}: ${cause} ${TIMEOUT_MS / 1000} s`);
    }
    const message = `cannot read ${url}: ${messageOf(error) || codeOf(error)}`;
    throw codeOf(error) === undefined ? new UserError(message) : new Unreachable(message);
  } finally {
    clearTimeout(silence);
    download.abort();
  }
}

/** A whole file. */
export async function readLocation(location: string, maxBytes: number): Promise<Buffer | undefined> {
  const tooLarge = new UserError(`${location} is larger than ${formatBytes(maxBytes)}`);
  if (!isUrl(location)) {
    return absentOr(
      withFile(location, async (file) => {
        if ((await file.stat()).size > maxBytes) throw tooLarge;
        return file.readFile();
      }),
    );
  }
  const { describeStatus } = await import('./http.js');
  return get(location, { 'accept-encoding': 'identity' }, async (response, onBytes) => {
    if (response.status !== 200) throw new Error(describeStatus(response.status));
    const bytes = await collect(response, maxBytes, onBytes);
    if (!bytes) throw tooLarge;
    return bytes;
  });
}

/** Exactly `length` bytes. */
export async function readSlice(location: string, offset: number, length: number): Promise<Slice | undefined> {
  if (!isUrl(location)) {
    const stats = await absentOr(stat(location).catch((error: unknown) => Promise.reject(unreadable(location, error))));
    if (stats && !stats.isFile()) throw new UserError(`${location} is not a file`);
    return stats && { bytes: await readRange(location, offset, length), fileBytes: stats.size };
  }
  const { checkRange, rangeHeaders, receive } = await import('./http.js');
  return get(location, rangeHeaders(offset, length), async (response, onBytes) => {
    const fileBytes = checkRange(response, offset, length);
    const bytes = Buffer.alloc(length);
    await receive(response, bytes, onBytes);
    return { bytes, fileBytes };
  });
}
