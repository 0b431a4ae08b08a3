// Takes a request's body to a thread that parses, checks, renders and tokenises it, so that HTTP never waits. Bodies
// of different sizes go through different lanes, each with threads of its own, so that a small request passes a large one.
import type { IncomingMessage } from 'node:http';
import pLimit, { type LimitFunction } from 'p-limit';
import { Piscina } from 'piscina';
import { builtModule } from '../../support/threads.js';
import { ApiError, tooBusy } from '../api-error.js';
import type { Job, JobResult } from './jobs.js';
import type { RequestRules } from './prepared-request.js';
import { serveMemories, type Memories } from './recall.js';
import type { Preparation, PreparationTask } from './thread.js';

// A chat turn is small. An agent's request, with its tools and its system prompt, is medium.
const SMALL_BODY_BYTES = 16_384;
const MEDIUM_BODY_BYTES = 262_144;
// A tokenizer's memory never shrinks, so a thread that has seen more than a small body exits once it is idle.
const IDLE_MS = 5000;
const MIN_HELD_BYTES = 256 * 2 ** 20;

interface Lane {
  /** The limit on a body together with what it recalls of stored responses. */
  readonly maxBytes: number;
  readonly threads: Piscina<PreparationTask, Preparation>;
  // When an abort ends a thread, Piscina does not replace it for the tasks in its queue, so tasks wait here instead.
  readonly turn: LimitFunction;
}

function openLane(maxBytes: number, minThreads: number, maxThreads: number): Lane {
  const filename = builtModule('server/preparation/thread.js');
  // A thread that waits on Atomics never turns its event loop, and so would never free the tasks' message ports.
  const options = { filename, minThreads, maxThreads, idleTimeout: IDLE_MS, atomics: 'disabled' } as const;
  const threads = new Piscina<PreparationTask, Preparation>(options);
  return { maxBytes, threads, turn: pLimit(maxThreads) };
}

function tooLarge(what: string, limit: number): ApiError {
  const message = `${what} is larger than the limit of ${limit} bytes (--max-request-bytes).`;
  return new ApiError({ status: 413, message, code: 'request_too_large' });
}

export class PreparationPool {
  private readonly lanes: readonly Lane[];
  private heldBytes = 0;

  constructor(
    private readonly rules: RequestRules,
    private readonly memories: Memories,
    private readonly maxRequestBytes: number,
  ) {
    this.lanes = [openLane(SMALL_BODY_BYTES, 1, 1), openLane(MEDIUM_BODY_BYTES, 0, 1), openLane(Infinity, 0, 2)];
  }

  async prepare<Name extends Job>(job: Name, request: IncomingMessage, signal: AbortSignal): Promise<JobResult<Name>> {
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
      return (await this.run(job, chunks, bytes, signal)) as JobResult<Name>;
    } finally {
      this.heldBytes -= bytes;
      // A client that is still sending reads the refusal only once it has finished.
      request.resume();
    }
  }

  /** Prepares a body that did not come over HTTP. */
  async prepareText<Name extends Job>(job: Name, body: string): Promise<JobResult<Name>> {
    const bytes = new TextEncoder().encode(body);
    return (await this.run(job, [bytes], bytes.length)) as JobResult<Name>;
  }

  async close(): Promise<void> {
    await Promise.all(this.lanes.map(({ threads }) => threads.destroy()));
  }

  private checkRoom(bodyBytes: number): void {
    if (bodyBytes > this.maxRequestBytes) throw tooLarge('The request body', this.maxRequestBytes);
    if (bodyBytes > SMALL_BODY_BYTES && this.heldBytes > Math.max(MIN_HELD_BYTES, 2 * this.maxRequestBytes)) {
      throw tooBusy('Too many large requests are being read.', 5);
    }
  }

  private async run(
    job: Job,
    chunks: PreparationTask['chunks'],
    bytes: number,
    signal?: AbortSignal,
  ): Promise<unknown> {
    for (const lane of this.lanes.filter(({ maxBytes }) => bytes <= maxBytes)) {
      const preparation = await lane.turn(() => this.runIn(lane, job, chunks, bytes, signal));
      if ('result' in preparation) return preparation.result;
      if ('refusal' in preparation) throw new ApiError(preparation.refusal);
      chunks = preparation.tooHeavy;
    }
    throw tooLarge('The request, with the stored items that it refers to,', this.maxRequestBytes);
  }

  private async runIn(
    lane: Lane,
    job: Job,
    chunks: PreparationTask['chunks'],
    bytes: number,
    signal?: AbortSignal,
  ): Promise<Preparation> {
    const memories = serveMemories(this.memories, Math.min(lane.maxBytes, this.maxRequestBytes) - bytes);
    const mayBeSlow = lane !== this.lanes[0];
    const task = { job, chunks, rules: this.rules, memories: memories.port, mayBeSlow };
    const transferList = [memories.port, ...chunks.map((chunk) => chunk.buffer)];
    try {
      // Aborting a task ends its thread. That pays for slow work, but costs more than finishing a small body.
      return await lane.threads.run(task, { transferList, signal: mayBeSlow ? signal : undefined });
    } finally {
      memories.close();
    }
  }
}
