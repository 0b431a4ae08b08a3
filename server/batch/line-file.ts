// Reads and writes a file that grows by whole lines, and whose last line a crash may have torn.
import { appendFileSync, closeSync, createReadStream, ftruncateSync, openSync, statSync } from 'node:fs';
import { syncDurably } from '../../support/durable.js';
import { codeOf, messageOf, UserError } from '../../support/errors.js';
import { unreadable } from '../../support/files.js';

const NEWLINE = 0x0a;
// This is near the longest string that V8 can make, so no line that we wrote is longer.
const MAX_LINE_BYTES = 500 * 2 ** 20;

/** Calls `onLine` with each whole line that is not blank. `tail` is what follows them. A missing file is empty. */
export async function readWholeLines(
  path: string,
  onLine: (text: string) => void,
): Promise<{ wholeBytes: number; tail: string }> {
  let pieces: Buffer[] = [];
  let [bytes, wholeBytes] = [0, 0];
  try {
    // Reading a pipe or a terminal would wait for ever.
    if (!statSync(path).isFile()) throw new UserError(`${path} is not a regular file; give another name`);
    for await (const chunk of createReadStream(path) as AsyncIterable<Buffer>) {
      let start = 0;
      for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
        const text = Buffer.concat([...pieces, chunk.subarray(start, end)])
          .toString()
          .trim();
        if (text !== '') onLine(text);
        [pieces, start, wholeBytes] = [[], end + 1, bytes + end + 1];
      }
      pieces.push(chunk.subarray(start));
      bytes += chunk.length;
      if (bytes - wholeBytes > MAX_LINE_BYTES)
        throw new UserError(`${path} has a line of over ${MAX_LINE_BYTES} bytes`);
    }
  } catch (error) {
    if (codeOf(error) !== 'ENOENT') throw unreadable(path, error);
  }
  return { wholeBytes, tail: Buffer.concat(pieces).toString() };
}

/** Whether `tail` is what a crash may leave of a line that begins with `lineStart`. A power cut may leave zeros. */
export const isTorn = (tail: string, lineStart: string): boolean =>
  lineStart.startsWith(tail.slice(0, lineStart.length).replace(/\0+$/, ''));

/** Writes at once, so that a line survives the process as soon as `append` returns. */
export class LineFile {
  private readonly descriptor: number;
  private failure?: UserError;

  /** Cuts the file back to `bytes`, which removes a torn line. */
  constructor(
    private readonly path: string,
    public bytes: number,
  ) {
    this.descriptor = this.attempt(() => openSync(path, 'a'));
    this.attempt(() => ftruncateSync(this.descriptor, bytes));
  }

  append(line: string): void {
    this.attempt(() => appendFileSync(this.descriptor, `${line}\n`));
    this.bytes += Buffer.byteLength(line) + 1;
  }

  async close(): Promise<void> {
    await syncDurably(this.descriptor).finally(() => closeSync(this.descriptor));
  }

  /** After one failure nothing more is written, since it would follow a torn line. */
  private attempt<Result>(write: () => Result): Result {
    if (this.failure) throw this.failure;
    try {
      return write();
    } catch (error) {
      throw (this.failure = new UserError(`cannot write ${this.path}: ${messageOf(error)}`));
    }
  }
}
