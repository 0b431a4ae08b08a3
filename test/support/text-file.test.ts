import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from '@jest/globals';
import { z } from 'zod';
import { readJsonFile, readTextFile } from '../../support/text-file.js';
import { scratchFolder } from '../helpers/product.js';

const TEXT = '{\n"name": "café"\n}\n';

function saved(content) {
  const path = join(scratchFolder(), 'file');
  writeFileSync(path, content);
  return path;
}

test.each([
  ['a BOM', `\ufeff${TEXT}`],
  ['CRLF', TEXT.replaceAll('\n', '\r\n')],
  ['CR', TEXT.replaceAll('\n', '\r')],
  ['UTF-16', Buffer.from(`\ufeff${TEXT}`, 'utf16le')],
  ['UTF-16 and no BOM', Buffer.from(TEXT, 'utf16le')],
  ['big-endian UTF-16', Buffer.from(`\ufeff${TEXT}`, 'utf16le').swap16()],
  ['Windows-1252', Buffer.from(TEXT, 'latin1')],
  ['gzip', gzipSync(TEXT)],
])('a file saved with %s reads like a clean one', (_, content) => {
  expect(readTextFile(saved(content), 100)).toBe(TEXT);
});

test.each([
  ['is larger than the limit of 100 bytes', ' '.repeat(101)],
  ['once unzipped, is larger than the limit', gzipSync(' '.repeat(10_000))],
  ['is a damaged gzip file', gzipSync(TEXT).subarray(0, 20)],
  ['is empty', '\n'],
  ['at line 3', '{\n"name": "a",\n}'],
  ['name is missing', '{}'],
  ['name is 3: expected string', '{"name":3}'],
])('a file that %s is refused', (message, content) => {
  expect(() => readJsonFile(saved(content), z.object({ name: z.string() }), 100)).toThrow(message);
});

test('a folder and a missing file are named as such', () => {
  expect(() => readTextFile(scratchFolder(), 100)).toThrow('it is a folder');
  expect(() => readTextFile(join(scratchFolder(), 'none'), 100)).toThrow('none: it does not exist');
});
