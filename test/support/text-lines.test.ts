import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from '@jest/globals';
import { readLines } from '../../support/text-lines.js';
import { scratchFolder } from '../helpers/product.js';

const path = join(scratchFolder(), 'lines');

async function linesOf(content, limit = 200_000) {
  writeFileSync(path, content);
  const lines = [];
  for await (const { number, text } of readLines(path, limit)) lines.push([number, text]);
  return lines;
}

// The first line ends at the last byte of the first 64 KiB chunk, so that a CRLF is split between two chunks.
const LONG = 'x'.repeat(65_535);
const CLEAN = `${LONG}\n\n café\n \t\nlast`;

test.each([
  ['with no final newline', CLEAN],
  ['with CRLF', `${CLEAN}\n`.replaceAll('\n', '\r\n')],
  ['with CR', CLEAN.replaceAll('\n', '\r')],
  ['with a BOM on each of two joined files', `\uFEFF${CLEAN.replace('last', '\uFEFFlast')}`],
  ['in UTF-16', Buffer.from(`\uFEFF${CLEAN}`, 'utf16le')],
  ['in big-endian UTF-16', Buffer.from(`\uFEFF${CLEAN}`, 'utf16le').swap16()],
  ['in Windows-1252', Buffer.from(CLEAN, 'latin1')],
  ['gzipped', gzipSync(CLEAN)],
])('a file %s has the same lines', async (_, content) => {
  expect(await linesOf(content)).toEqual([
    [1, LONG],
    [3, ' café'],
    [5, 'last'],
  ]);
});

test('a line past the limit has no text, and a file that cannot be read is named', async () => {
  expect(await linesOf(`${LONG.repeat(3)}\nnext`, 10)).toEqual([
    [1, undefined],
    [2, 'next'],
  ]);
  expect(await linesOf('')).toEqual([]);
  await expect(linesOf(gzipSync(CLEAN).subarray(0, 40))).rejects.toThrow(/^cannot read .*lines: /);
  await expect(readLines(`${path}.absent`, 10).next()).rejects.toThrow(/does not exist/);
});
