// A URL drive's reads: one Range request each, paced and checked by the same native threads as a local drive's.
import { codeOf } from '../../support/errors.js';
import { DirectReader, type ReadResult, type Throttle } from './direct-reader.js';
import { PATIENT_STALL_MS, Stall, STALL_MS, type DriveSource, type Transfer } from '../drive-protocol.js';
import { checkRange, httpGet, rangeHeaders, receive } from './http.js';

/** A server may close a kept-alive connection just as it is reused, which is no fault of the drive. */
const DROPPED_CONNECTION = new Set<string | undefined>(['ECONNRESET', 'EPIPE', 'UND_ERR_SOCKET']);

export class HttpSource implements DriveSource {
  readonly #checker: DirectReader;
  readonly #downloads = new Set<AbortController>();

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

  close(): void {
    for (const download of this.#downloads) download.abort();
    this.#checker.close();
  }

  async #download({ file, offset, length, patient }: Transfer, into: Uint8Array): Promise<void> {
    const download = new AbortController();
    const { signal } = download;
    const stallMs = patient ? PATIENT_STALL_MS : STALL_MS;
    const silence = setTimeout(() => download.abort(new Stall(stallMs)), stallMs);
    this.#downloads.add(download);
    try {
      const response = await httpGet(file, rangeHeaders(offset, length), signal);
      silence.refresh();
      checkRange(response, offset, length);
      await receive(response, into, () => silence.refresh());
    } catch (error) {
      download.abort();
      throw signal.reason instanceof Stall ? signal.reason : error;
    } finally {
      clearTimeout(silence);
      this.#downloads.delete(download);
    }
  }
}
