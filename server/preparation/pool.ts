// Takes a request's body to a thread that parses, checks, renders and tokenises it, so that HTTP never waits.
import type { IncomingMessage } from 'node:http';
import pLimit from 'p-limit';
import { Piscina } from 'piscina';
import { builtModule } from '../../support/threads.js';
import { ApiError, tooBusy } from '../api-error.js';
import type { Preparation, PreparationTask, PreparedRequest, RequestRules, Route } from './prepared-request.js';

// Bodies up to this size have a thread of their own. Even the worst such text is tokenised in a fraction of a second.
const SMALL_BODY_BYTES = 16_384;
const LARGE_THREADS = 2;
// A tokenizer's memory never shrinks, so a thread that has seen a large body exits once it is idle.
const LARGE_IDLE_MS = 5000;
const MIN_HELD_BYTES = 256 * 2 ** 20;

export class PreparationPool {
  private readonly small: Piscina<PreparationTask, Preparation>;
  private readonly large: Piscina<PreparationTask, Preparation>;
  // When an abort ends a thread, Piscina does not replace it for the tasks in its queue, so tasks wait here instead.
  private readonly largeTurn = pLimit(LARGE_THREADS);
  private heldBytes = 0;

  constructor(
    private readonly rules: RequestRules,
    private readonly maxRequestBytes: number,
  ) {
    const filename = builtModule('server/preparation/thread.js');
    this.small = new Piscina({ filename, minThreads: 1, maxThreads: 1 });
    this.large = new Piscina({ filename, minThreads: 0, maxThreads: LARGE_THREADS, idleTimeout: LARGE_IDLE_MS });
  }

  async prepare(route: Route, request: IncomingMessage, signal: AbortSignal): Promise<PreparedRequest> {
    const chunks: Uint8Array<ArrayBuffer>[] = [];
    let bytes = 0;
    try {
      this.checkRoom(Number(request.headers['content-length'] ?? 0));
      for await (const chunk of request.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
        bytes += chunk.length;
        this.heldBytes += chunk.length;
        this.checkRoom(bytes);
        // A copy owns its memory, so it can be handed over. Joining the chunks here would stall the event loop.
        chunks.push(new Uint8Array(chunk));
      }
      return await this.run({ route, chunks, rules: this.rules }, bytes > SMALL_BODY_BYTES, signal);
    } finally {
      this.heldBytes -= bytes;
      // A client that is still sending reads the refusal only once it has finished.
      request.resume();
    }
  }

  async close(): Promise<void> {
    await Promise.all([this.small.destroy(), this.large.destroy()]);
  }

  private checkRoom(bodyBytes: number): void {
    if (bodyBytes > this.maxRequestBytes) {
      const message = `The request body is larger than the limit of ${this.maxRequestBytes} bytes (--max-request-bytes).`;
      throw new ApiError({ status: 413, message, code: 'request_too_large' });
    }
    if (bodyBytes > SMALL_BODY_BYTES && this.heldBytes > Math.max(MIN_HELD_BYTES, 2 * this.maxRequestBytes)) {
      throw tooBusy('Too many large requests are being read.', 5);
    }
  }

  /** Aborting a task ends its thread. That pays for a large body, but costs more than finishing a small one. */
  private async run(task: PreparationTask, isLarge: boolean, signal: AbortSignal): Promise<PreparedRequest> {
    const transferList = task.chunks.map((chunk) => chunk.buffer);
    const result = isLarge
      ? await this.largeTurn(() => this.large.run(task, { transferList, signal }))
      : await this.small.run(task);
    if ('refusal' in result) throw new ApiError(result.refusal);
    return result;
  }
}
