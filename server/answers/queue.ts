// The admission queue: `parallel` requests run, `capacity` more wait in order of arrival, and the rest are refused.
import type { QueueStatus } from '../../observability/live-snapshot.js';
import { tooBusy } from '../api-error.js';

// OpenAI's clients ignore a longer Retry-After.
const MAX_RETRY_SECONDS = 60;

export interface Ticket {
  /** Resolves to true when the request may run, or to false if its signal aborts first. */
  readonly turn: Promise<boolean>;
  /** Gives up the request's place, whether it waits or runs. */
  leave(): void;
}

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

  /** Throws a 429 when one more request would not fit. */
  checkRoom(): void {
    if (this.running < this.parallel || this.waiting.size < this.capacity) return;
    const retrySeconds = Math.min(MAX_RETRY_SECONDS, Math.max(1, Math.ceil(this.typicalSeconds / this.parallel)));
    throw tooBusy(`The server is busy: ${this.running} running and ${this.waiting.size} queued.`, retrySeconds);
  }

  join(signal: AbortSignal): Ticket {
    let startedAt: number | undefined;
    let settle: (mayRun: boolean) => void;
    const turn = new Promise<boolean>((resolve) => (settle = resolve));
    const stopWaiting = (mayRun = false): void => {
      this.waiting.delete(start);
      signal.removeEventListener('abort', onAbort);
      settle(mayRun);
    };
    const onAbort = (): void => stopWaiting();
    const start = (): void => {
      startedAt = performance.now();
      this.running++;
      stopWaiting(true);
    };
    this.waiting.add(start);
    signal.addEventListener('abort', onAbort);
    if (this.running < this.parallel) start();
    return { turn, leave: () => (startedAt === undefined ? stopWaiting() : this.finish(startedAt)) };
  }

  private finish(startedAt: number): void {
    const seconds = (performance.now() - startedAt) / 1000;
    this.typicalSeconds = this.typicalSeconds === 0 ? seconds : 0.8 * this.typicalSeconds + 0.2 * seconds;
    this.running--;
    this.waiting.values().next().value?.();
  }
}
