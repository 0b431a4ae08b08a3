// The server's Prometheus metrics: what became of each request, and how long it waited.
import { Counter, exponentialBuckets, Histogram, type Registry } from 'prom-client';
import type { QueueStatus } from './live-snapshot.js';
import { addPolledMetrics } from './polled-metrics.js';

const OUTCOMES = ['completed', 'memo', 'cancelled', 'failed', 'invalid', 'busy', 'denied'] as const;
export type RequestOutcome = (typeof OUTCOMES)[number];

// The buckets reach from a cached prompt on k3-mini to hours of prefill on one drive.
const WAIT_BUCKETS = exponentialBuckets(0.0625, 2, 18);

export class RequestMetrics {
  readonly queueWait: Histogram;
  readonly firstToken: Histogram;
  private readonly requests: Counter<'outcome'>;

  constructor(registry: Registry, queue: () => QueueStatus) {
    const registers = [registry];
    const seconds = (name: string, help: string): Histogram =>
      new Histogram({ name: `deltafin_${name}_seconds`, help, buckets: WAIT_BUCKETS, registers });
    this.queueWait = seconds('queue_wait', 'Time that a request waited for its turn.');
    this.firstToken = seconds('time_to_first_token', 'From a request’s arrival to its first token, queue included.');
    this.requests = new Counter({
      name: 'deltafin_requests_total',
      help: 'Requests, by what became of them.',
      labelNames: ['outcome'],
      registers,
    });
    for (const outcome of OUTCOMES) this.requests.inc({ outcome }, 0);
    addPolledMetrics(registry, [
      { name: 'deltafin_running_requests', help: 'Requests being answered.', read: () => queue().running },
      { name: 'deltafin_queued_requests', help: 'Requests waiting for their turn.', read: () => queue().waiting },
    ]);
  }

  count(outcome: RequestOutcome): void {
    this.requests.inc({ outcome });
  }
}
