// Reads a batch's input, which is OpenAI's JSON Lines of {custom_id, method, url, body}, one line at a time.
import { createHash } from 'node:crypto';
import { writeJson } from '../../model/chat/json-reader.js';
import { ChatRequestError, readFields } from '../../model/chat/request-fields.js';
import { readLines, type Line } from '../../support/text-lines.js';
import type { Refusal } from '../api-error.js';
import { GENERATION_ROUTES, type GenerationRoute } from '../apis/routes.js';

export const MAX_LINE_BYTES = 128 * 2 ** 20;
const MAX_CUSTOM_ID_LENGTH = 512;
export const ID_PREFIX = 'batch_req_';

export interface Shard {
  /** From 0. */
  readonly index: number;
  readonly count: number;
}

interface LineIdentity {
  readonly line: number;
  /** A hash of the line's number and text, by which an answer is known to belong to it. */
  readonly id: string;
  readonly customId: string | null;
}

export interface SoundRequest extends LineIdentity {
  readonly route: GenerationRoute;
  /** The request's body, with its key order and its numbers as they were written. */
  readonly body: string;
}

export interface BadLine extends LineIdentity {
  readonly refusal: Refusal;
}

export type BatchRequest = SoundRequest | BadLine;

const badLine = (message: string, code = 'invalid_line'): Refusal => ({ status: 400, message, code });
const hashOf = (text: string): string => createHash('sha256').update(text).digest('hex').slice(0, 24);
const shortHash = (text: string): string => createHash('sha256').update(text).digest().toString('latin1', 0, 12);

export const idOfLine = ({ number, text = '' }: Line): string => ID_PREFIX + hashOf(`${number} ${text.trim()}`);

function readRequest(source: Line): BatchRequest {
  const identity = { line: source.number, id: idOfLine(source), customId: null as string | null };
  if (source.text === undefined) return { ...identity, refusal: badLine(`the line is over ${MAX_LINE_BYTES} bytes`) };
  try {
    const fields = readFields(source.text.trim(), 'line');
    const customId = fields.requiredString('custom_id');
    if (customId.length > MAX_CUSTOM_ID_LENGTH)
      throw fields.error('custom_id', `is over ${MAX_CUSTOM_ID_LENGTH} characters`);
    identity.customId = customId;
    if ((fields.string('method') ?? 'POST').toUpperCase() !== 'POST') throw fields.error('method', 'must be POST');
    const route = fields.oneOf('url', Object.keys(GENERATION_ROUTES) as GenerationRoute[]);
    const body = fields.object('body');
    if (!body) throw fields.error('body', 'is missing');
    return { ...identity, route, body: writeJson(body.json) };
  } catch (error) {
    if (!(error instanceof ChatRequestError)) throw error;
    return { ...identity, refusal: badLine(error.message.replace(/^line\./, '').replace(/^line /, 'the line ')) };
  }
}

/** A shard has every `count`th request. A `custom_id` that an earlier line of any shard has used makes a bad line. */
export async function* readRequests(path: string, shard: Shard): AsyncGenerator<BatchRequest> {
  const firstLines = new Map<string, number>();
  let position = 0;
  for await (const line of readLines(path, MAX_LINE_BYTES)) {
    const request = readRequest(line);
    // Only a hash is kept, since the id is a slice that would keep its whole line in memory.
    const key = request.customId === null ? undefined : shortHash(request.customId);
    const first = key === undefined ? undefined : firstLines.get(key);
    if (key !== undefined && first === undefined) firstLines.set(key, line.number);
    if (position++ % shard.count !== shard.index) continue;
    const { id, customId } = request;
    const refusal = badLine(`custom_id is the same as on line ${first ?? 0}`, 'duplicate_custom_id');
    yield first === undefined ? request : { line: line.number, id, customId, refusal };
  }
}
