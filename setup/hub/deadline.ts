// The deadline of a wait for the hub. It asks for a least amount of progress, so that a trickle of bytes cannot put it off.
import type { Response } from 'undici';

/** What counts as progress. At the default deadline that is 2 kB/s on each connection. */
export const PROGRESS_BYTES = 64 << 10;
export const DEFAULT_DEADLINE_MS = 30_000;

/** A response's body. It fails once reads have waited `deadlineMs` in all without PROGRESS_BYTES arriving. */
export class TimedBody implements AsyncIterable<Buffer> {
  readonly #reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
  #waitedMs = 0;
  #bytes = 0;

  constructor(
    response: Response,
    private readonly deadlineMs: number,
  ) {
    this.#reader = response.body?.getReader();
  }

  /** Undefined at the end. Time between reads is not counted, since the server is not to blame for it. */
  async read(): Promise<Uint8Array | undefined> {
    const started = performance.now();
    const late = new AbortController();
    // Cancelling ends the pending read as if the body were over.
    const giveUp = (): void => {
      late.abort();
      void this.close();
    };
    const timer = setTimeout(giveUp, Math.max(0, this.deadlineMs - this.#waitedMs));
    const chunk = (await Promise.resolve(this.#reader?.read()).finally(() => clearTimeout(timer)))?.value;
    this.#waitedMs += performance.now() - started;
    this.#bytes += chunk?.length ?? 0;
    if (this.#bytes >= PROGRESS_BYTES) [this.#waitedMs, this.#bytes] = [0, 0];
    if (late.signal.aborted)
      throw new Error(`less than ${PROGRESS_BYTES >> 10} KiB arrived in ${this.deadlineMs / 1000} s`);
    return chunk;
  }

  async close(): Promise<void> {
    await this.#reader?.cancel().catch(() => undefined);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Buffer> {
    try {
      for (let chunk; (chunk = await this.read());) yield Buffer.from(chunk);
    } finally {
      await this.close();
    }
  }
}
