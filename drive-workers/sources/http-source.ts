// A URL drive's reads: one Range request each, paced and checked by the same native threads as a local drive's.
import { codeOf } from '../../support/errors.js';
import { DirectReader, type ReadResult, type Throttle } from './direct-reader.js';
import { LEAST_ANSWER_BYTES } from '../deadline.js';
import { Stall, type DriveSource, type Progress, type Transfer, type WatchedSource } from '../drive-protocol.js';
import { checkRange, httpGet, rangeHeaders, receive } from './http.js';

/** A server may close a kept-alive connection just as it is reused, which is no fault of the drive. */
const DROPPED_CONNECTION = new Set<string | undefined>(['ECONNRESET', 'EPIPE', 'UND_ERR_SOCKET']);

export class HttpSource implements DriveSource, WatchedSource {
  readonly #checker: DirectReader;
  /** Each download, with the time of its last real answer. */
  readonly #downloads = new Map<AbortController, number>();
  #bytes = 0;

  constructor(throttle: Throttle) {
    this.#checker = new DirectReader(throttle);
  }

  async read(transfer: Transfer, room: Uint8Array): Promise<ReadResult> {
    const into = room.subarray(transfer.at, transfer.at + transfer.length);
    await this.#download(transfer, into).catch((error: unknown) => {
      if (DROPPED_CONNECTION.has(codeOf(error))) return this.#download(transfer, into);
      throw error;
    });
    return this.#checker.read({ ...transfer, file: '' }, room);
  }

  progress(): Progress {
    const longestWaitMs = performance.now() - Math.min(...this.#downloads.values());
    return { bytes: this.#bytes, longestWaitMs: this.#downloads.size > 0 ? longestWaitMs : undefined };
  }

  giveUp(cause: string): void {
    for (const download of this.#downloads.keys()) download.abort(new Stall(cause));
  }

  close(): void {
    for (const download of this.#downloads.keys()) download.abort();
    this.#checker.close();
  }

  async #download({ file, offset, length }: Transfer, into: Uint8Array): Promise<void> {
    const download = new AbortController();
    const { signal } = download;
    const noteAnswer = (): unknown => this.#downloads.set(download, performance.now());
    let sinceAnswer = 0;
    noteAnswer();
    try {
      const response = await httpGet(file, rangeHeaders(offset, length), signal);
      noteAnswer();
      checkRange(response, offset, length);
      await receive(response, into, (bytes) => {
        this.#bytes += bytes;
        if ((sinceAnswer += bytes) < LEAST_ANSWER_BYTES) return;
        sinceAnswer = 0;
        noteAnswer();
      });
    } catch (error) {
      download.abort();
      throw signal.reason instanceof Stall ? signal.reason : error;
    } finally {
      this.#downloads.delete(download);
    }
  }
}
