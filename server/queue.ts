// The admission queue: `parallel` requests run, `capacity` more wait in order of arrival, and the rest are refused.
import type { QueueStatus } from '../observability/live-snapshot.js';
import { tooBusy } from './api-error.js';

// OpenAI's clients ignore a longer Retry-After.
const MAX_RETRY_SECONDS = 60;

export class RequestQueue {
  private running = 0;
  private readonly waiting = new Set<() => void>();
  private typicalSeconds = 0;

  constructor(
    private readonly parallel: number,
    private readonly capacity: number,
  ) {}

  status(): QueueStatus {
    return { running: this.running, waiting: this.waiting.size };
  }

  /** Throws a 429 at once when there is no room. Else runs `work` in its turn, unless `signal` aborts before that. */
  admit<Result>(signal: AbortSignal, work: () => Promise<Result>): Promise<Result> {
    signal.throwIfAborted();
    if (this.running === this.parallel && this.waiting.size >= this.capacity) {
      const retrySeconds = Math.min(MAX_RETRY_SECONDS, Math.max(1, Math.ceil(this.typicalSeconds / this.parallel)));
      throw tooBusy(`The server is busy: ${this.running} running and ${this.waiting.size} queued.`, retrySeconds);
    }
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        this.waiting.delete(start);
        reject(signal.reason as Error);
      };
      const start = (): void => {
        this.waiting.delete(start);
        signal.removeEventListener('abort', leave);
        this.run(work).then(resolve, reject);
      };
      this.waiting.add(start);
      signal.addEventListener('abort', leave, { once: true });
      if (this.running < this.parallel) start();
    });
  }

  private async run<Result>(work: () => Promise<Result>): Promise<Result> {
    const startedAt = performance.now();
    this.running++;
    try {
      return await work();
    } finally {
      const seconds = (performance.now() - startedAt) / 1000;
      this.typicalSeconds = this.typicalSeconds === 0 ? seconds : 0.8 * this.typicalSeconds + 0.2 * seconds;
      this.running--;
      this.waiting.values().next().value?.();
    }
  }
}
