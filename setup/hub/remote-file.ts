// Reads byte ranges of one file on the hub, through dropped connections and from servers that ignore Range.
import pLimit from 'p-limit';
import type { Response } from 'undici';
import { UserError } from '../../support/errors.js';
import { discard, type HubClient } from './client.js';
import { PROGRESS_BYTES, type TimedBody } from './deadline.js';
import { responseError, withRetries, type RetryPolicy } from './errors.js';

/** Reads a response's body, and keeps the offset in the file that it has reached. */
class Cursor {
  private unread: Uint8Array = new Uint8Array();

  constructor(
    private readonly body: TimedBody,
    public position: number,
  ) {}

  /** Skips to `offset` and fills `target`. After a fault, `position` says how much arrived. */
  async copy(offset: number, target: Uint8Array): Promise<void> {
    const end = offset + target.length;
    while (this.position < end) {
      if (this.unread.length === 0) {
        const next = await this.body.read();
        if (!next) throw new Error('the connection ended early');
        this.unread = next;
      }
      const isSkipping = this.position < offset;
      const taken = this.unread.subarray(0, (isSkipping ? offset : end) - this.position);
      if (!isSkipping) target.set(taken, this.position - offset);
      this.position += taken.length;
      this.unread = this.unread.subarray(taken.length);
    }
  }

  /** Reading the body's end, unlike cancelling it, leaves the connection open for the next request. */
  async finish(): Promise<void> {
    await this.body.read().catch(() => undefined);
  }

  async close(): Promise<void> {
    await this.body.close();
  }
}

export class RemoteFile {
  private honoursRanges = false;
  /** Until a range has been honoured, reads take turns, so that one pass over the whole file can serve them all. */
  private readonly inTurn = pLimit(1);
  /** The open response of a server that ignored Range, which the next read continues. */
  private wholeFile?: Cursor;

  constructor(
    private readonly hub: HubClient,
    private readonly url: string,
    private readonly bytes: number,
    private readonly retryPolicy: RetryPolicy,
  ) {}

  async read(offset: number, target: Uint8Array): Promise<void> {
    const isDone =
      !this.honoursRanges &&
      (await this.inTurn(async () => {
        if (this.honoursRanges) return false;
        await this.fill(offset, target);
        return true;
      }));
    if (!isDone) await this.fill(offset, target);
  }

  async close(): Promise<void> {
    await this.takeWholeFile()?.close();
  }

  private takeWholeFile(): Cursor | undefined {
    const cursor = this.wholeFile;
    this.wholeFile = undefined;
    return cursor;
  }

  /** The count of retries starts again with each PROGRESS_BYTES that arrive, so a trickle uses the retries up. */
  private async fill(offset: number, target: Uint8Array): Promise<void> {
    for (let done = 0; done < target.length;) {
      const enough = Math.min(target.length, done + PROGRESS_BYTES);
      await withRetries(this.url, this.retryPolicy, async () => {
        const { bytes, fault } = await this.readSome(offset + done, target.subarray(done));
        done += bytes;
        if (done < enough) throw fault;
      });
    }
  }

  /** `fault` says why fewer bytes arrived than `target` holds. */
  private async readSome(offset: number, target: Uint8Array): Promise<{ bytes: number; fault?: unknown }> {
    let cursor = this.takeWholeFile();
    if (cursor && cursor.position > offset) await cursor.close();
    let isPartial = false;
    if (!cursor || cursor.position > offset) [cursor, isPartial] = await this.open(offset, target.length);
    try {
      await cursor.copy(offset, target);
    } catch (fault) {
      return { bytes: Math.max(0, cursor.position - offset), fault };
    }
    if (isPartial) await cursor.finish();
    if (isPartial || this.honoursRanges) await cursor.close();
    else this.wholeFile = cursor;
    return { bytes: target.length };
  }

  private async open(offset: number, length: number): Promise<[cursor: Cursor, isPartial: boolean]> {
    const headers = { range: `bytes=${offset}-${offset + length - 1}` };
    const response = await this.hub.getRange(this.url, { headers, signal: this.retryPolicy.signal });
    const fault = this.faultOf(response, offset);
    if (fault) {
      await discard(response);
      throw fault;
    }
    const isPartial = response.status === 206;
    this.honoursRanges ||= isPartial;
    return [new Cursor(this.hub.bodyOf(response), isPartial ? offset : 0), isPartial];
  }

  private faultOf(response: Response, offset: number): Error | undefined {
    const { status, headers } = response;
    if (status !== 200 && status !== 206) return responseError(this.url, response);
    const [, first, total] = /^bytes (\d+)-\d+\/(\d+|\*)$/.exec(headers.get('content-range') ?? '') ?? [];
    if (status === 206 && Number(first) !== offset) {
      return new UserError(`cannot fetch ${this.url}: the server sent another range than it was asked for`);
    }
    const size = status === 206 ? Number(total) : Number(headers.get('content-length') ?? NaN);
    if (Number.isNaN(size) || size === this.bytes || headers.has('content-encoding')) return undefined;
    return new UserError(`${this.url} has ${size} bytes on the server, but was listed with ${this.bytes}`);
  }
}
