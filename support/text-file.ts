// Text and JSON files as people really save them: with a BOM, in UTF-16, with CRLF, or gzipped.
import { isUtf8 } from 'node:buffer';
import { closeSync, openSync, readSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import type { z } from 'zod';
import { codeOf, messageOf, UserError } from './errors.js';
import { refuseLfsPointer, unreadable } from './files.js';

const tooLarge = (name: string, maxBytes: number): UserError =>
  new UserError(`${name} is larger than the limit of ${maxBytes.toLocaleString('en')} bytes`);

/** Reads to the end rather than trust a size, which pipes and devices do not have. */
function readBounded(path: string, maxBytes: number): Buffer {
  const descriptor = openSync(path, 'r');
  try {
    const chunks: Buffer[] = [];
    const chunk = Buffer.allocUnsafe(1 << 16);
    for (let total = 0, count; (count = readSync(descriptor, chunk)) > 0;) {
      if ((total += count) > maxBytes) throw tooLarge(path, maxBytes);
      chunks.push(Buffer.from(chunk.subarray(0, count)));
    }
    return Buffer.concat(chunks);
  } finally {
    closeSync(descriptor);
  }
}

function unzip(path: string, bytes: Buffer, maxBytes: number): Buffer {
  if (bytes[0] !== 0x1f || bytes[1] !== 0x8b) return bytes;
  try {
    return gunzipSync(bytes, { maxOutputLength: maxBytes });
  } catch (error) {
    if (codeOf(error) === 'ERR_BUFFER_TOO_LARGE') throw tooLarge(`${path}, once unzipped,`, maxBytes);
    throw new UserError(`${path} is a damaged gzip file: ${messageOf(error)}`);
  }
}

export function encodingOf(bytes: Buffer): string {
  const [first, second, third, fourth] = bytes;
  const isEven = bytes.length % 2 === 0;
  if ((first === 0xff && second === 0xfe) || (isEven && first && second === 0 && fourth === 0)) return 'utf-16le';
  if ((first === 0xfe && second === 0xff) || (isEven && first === 0 && second && third === 0)) return 'utf-16be';
  return isUtf8(bytes) ? 'utf-8' : 'windows-1252';
}

/** Drops a BOM and changes nothing else. */
export function decodeText(bytes: Buffer): string {
  return new TextDecoder(encodingOf(bytes)).decode(bytes);
}

/** All of a stream, such as stdin. */
export async function readStream(stream: AsyncIterable<Buffer>, name: string, maxBytes: number): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let total = 0;
  for await (const chunk of stream) {
    if ((total += chunk.length) > maxBytes) throw tooLarge(name, maxBytes);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Every line ending comes back as LF. */
export function readTextFile(path: string, maxBytes: number): string {
  try {
    const bytes = readBounded(path, maxBytes);
    refuseLfsPointer(path, bytes);
    return decodeText(unzip(path, bytes, maxBytes)).replace(/\r\n?/g, '\n');
  } catch (error) {
    throw unreadable(path, error);
  }
}

/** `value` as `schema` reads it, or one line that names `source` and the first field at fault. */
export function checkSchema<Value>(source: string, value: unknown, schema: z.ZodType<Value>): Value {
  const result = schema.safeParse(value, { reportInput: true });
  if (result.success) return result.data;
  const [{ path, input, message }] = result.error.issues;
  const field = path.map(String).join('.') || 'its content';
  if (input === undefined) throw new UserError(`${source}: ${field} is missing`);
  const shown = typeof input === 'object' && input !== null ? '' : ` is ${JSON.stringify(input).slice(0, 60)}`;
  throw new UserError(`${source}: ${field}${shown}: ${message.replace(/^Invalid (input|option): /, '')}`);
}

function parseJson(path: string, text: string): unknown {
  if (text.trim() === '') throw new UserError(`${path} is empty`);
  try {
    return JSON.parse(text);
  } catch (error) {
    const lineOf = (_: string, position: string): string =>
      `at line ${text.slice(0, Number(position)).split('\n').length}`;
    const reason = messageOf(error).replace(/(?:in JSON )?at position (\d+).*/, lineOf);
    throw new UserError(`${path} is not valid JSON: ${reason.replace(/\s+/g, ' ')}`);
  }
}

export function readJsonFile<Value>(path: string, schema: z.ZodType<Value>, maxBytes: number): Value {
  return checkSchema(path, parseJson(path, readTextFile(path, maxBytes)), schema);
}
