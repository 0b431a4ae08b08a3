// Reads a text file of any size line by line, as people really save it: with a BOM, in UTF-16, with CRLF, or gzipped.
import { createReadStream } from 'node:fs';
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { refuseLfsPointer, unreadable } from './files.js';
import { decodeText, encodingOf } from './text-file.js';

export interface Line {
  /** Counts from 1, blank lines included. */
  readonly number: number;
  /** The text without a BOM or a line ending, or undefined for a line past the limit. */
  readonly text: string | undefined;
}

type Chunks = AsyncIterable<Buffer>;

/** Gives a stream's first chunk, and the stream with that chunk still in it. */
async function peek(chunks: Chunks): Promise<[Buffer, Chunks]> {
  const iterator = chunks[Symbol.asyncIterator]();
  const first = await iterator.next();
  async function* all(): Chunks {
    try {
      for (let next = first; !next.done; next = await iterator.next()) yield next.value;
    } finally {
      await iterator.return?.();
    }
  }
  return [first.done ? Buffer.alloc(0) : first.value, all()];
}

/** The file's bytes, unzipped, in an encoding in which a line break is one byte. */
async function* readBytes(path: string): Chunks {
  const [magic, stored] = await peek(createReadStream(path));
  refuseLfsPointer(path, magic);
  const isZipped = magic[0] === 0x1f && magic[1] === 0x8b;
  // The unzipped stream throws any error of the pipeline to its reader.
  const [start, chunks] = await peek(isZipped ? pipeline(stored, createGunzip(), () => undefined) : stored);
  const encoding = encodingOf(start.subarray(0, 4));
  const decoder = encoding.startsWith('utf-16') ? new TextDecoder(encoding) : undefined;
  for await (const chunk of chunks) yield decoder ? Buffer.from(decoder.decode(chunk, { stream: true })) : chunk;
}

/** Skips blank lines. Each line is decoded alone, so files that were joined may each have a BOM. */
export async function* readLines(path: string, maxLineBytes: number): AsyncGenerator<Line> {
  // The line so far has one character for each byte, and stops growing once it is past the limit.
  let [number, line, endedInCr] = [0, '', false];
  function* endLine(): Generator<Line> {
    const text = line.length > maxLineBytes ? undefined : decodeText(Buffer.from(line, 'latin1'));
    number++;
    line = '';
    if (text?.trim() !== '') yield { number, text };
  }
  try {
    for await (const chunk of readBytes(path)) {
      const text = chunk.toString('latin1', endedInCr && chunk[0] === 0x0a ? 1 : 0);
      endedInCr = text.endsWith('\r');
      for (const [index, piece] of text.split(/\r\n?|\n/).entries()) {
        if (index > 0) yield* endLine();
        if (line.length <= maxLineBytes) line += piece;
      }
    }
    yield* endLine();
  } catch (error) {
    throw unreadable(path, error);
  }
}
