// Parses a request's bytes as a JSON object, within limits that keep parsing quick and small.
import { isUtf8 } from 'node:buffer';
import { messageOf } from '../support/errors.js';
import { ApiError } from './api-error.js';

const MAX_NESTING = 64;
// This is twice the longest context, so that any prompt of token ids fits.
const MAX_VALUES = 2_100_000;

const badBody = (problem: string): ApiError =>
  new ApiError({ status: 400, message: `The request body ${problem}.`, code: 'invalid_json' });

function endOfString(text: string, start: number): number {
  for (let end = text.indexOf('"', start + 1); end >= 0; end = text.indexOf('"', end + 1)) {
    let backslashes = 0;
    while (text[end - 1 - backslashes] === '\\') backslashes++;
    if (backslashes % 2 === 0) return end;
  }
  return text.length;
}

function checkShape(text: string): void {
  for (let at = 0, depth = 0, values = 0; at < text.length; at++) {
    const character = text[at];
    if (character === '"') at = endOfString(text, at);
    else if (character === ']' || character === '}') depth--;
    else if (character === '[' || character === '{' || character === ',') {
      if (character !== ',' && ++depth > MAX_NESTING) throw badBody(`is nested more than ${MAX_NESTING} levels deep`);
      if (++values > MAX_VALUES) throw badBody(`has more than ${MAX_VALUES.toLocaleString('en')} values`);
    }
  }
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw badBody(`is not valid JSON: ${messageOf(error)}`);
  }
}

export interface JsonBody {
  /** The text keeps key order and the spelling of numbers, both of which reach the prompt. */
  readonly text: string;
  readonly fields: object;
}

export function parseJsonBody(bytes: Uint8Array): JsonBody {
  if (!isUtf8(bytes)) throw badBody('is not UTF-8 text');
  const text = new TextDecoder().decode(bytes);
  checkShape(text);
  const fields = parse(text);
  if (typeof fields !== 'object' || fields === null || Array.isArray(fields)) throw badBody('must be a JSON object');
  return { text, fields };
}
