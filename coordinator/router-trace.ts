// Appends routes to a file in upstream's trace format.
import { once } from 'node:events';
import { createWriteStream, type WriteStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { finished } from 'node:stream/promises';
import type { Routes } from '../gpu-worker/models/k3/pass.js';
import { messageOf, UserError } from '../support/errors.js';
import { readRange } from '../support/files.js';
import type { RowRange } from './experts/heat.js';

/** Upstream's reader takes at most 896 ids a line. */
const ROWS_PER_LINE = 56;

/** Whether an earlier write was cut short, so that the file does not end with a line break. */
async function endsMidLine(path: string): Promise<boolean> {
  const { size } = await stat(path);
  return size > 0 && (await readRange(path, size - 1, 1))[0] !== 0x0a;
}

export class RouterTrace {
  private constructor(
    private readonly stream: WriteStream,
    private readonly perToken: number,
  ) {}

  static async open(path: string, perToken: number, onWarning: (message: string) => void): Promise<RouterTrace> {
    const describe = (error: unknown): string => `cannot write the router trace ${path}: ${messageOf(error)}`;
    const stream = createWriteStream(path, { flags: 'a' });
    await once(stream, 'open').catch((error: unknown) => Promise.reject(new UserError(describe(error))));
    stream.on('error', (error) => onWarning(describe(error)));
    // A reader skips the torn line, and must not lose our first one with it. A pipe cannot be read back.
    if (await endsMidLine(path).catch(() => false)) stream.write('\n');
    return new RouterTrace(stream, perToken);
  }

  write(step: number, layer: number, routes: Routes, live: readonly RowRange[]): void {
    for (const { firstRow, rows } of live) {
      for (let row = firstRow; row < firstRow + rows; row += ROWS_PER_LINE) {
        const range = [row, Math.min(row + ROWS_PER_LINE, firstRow + rows)].map((end) => end * this.perToken);
        const ids = Array.from(routes.ids.subarray(...range));
        const w = Array.from(routes.shares.subarray(...range), (share) => Math.round(share * 1e5) / 1e5);
        this.stream.write(`${JSON.stringify({ step, layer, ids, w })}\n`);
      }
    }
  }

  async close(): Promise<void> {
    // A failure has been reported already.
    await finished(this.stream.end()).catch(() => undefined);
  }
}
