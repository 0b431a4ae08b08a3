// Tracks the requests that are open, so that a stopping server can wait for them, and cut the clients that have stalled.
import { EventEmitter, once } from 'node:events';
import type { ServerResponse } from 'node:http';
import type { FastifyInstance } from 'fastify';

const CHECKS_PER_TIMEOUT = 10;

interface Stall {
  /** The bytes that had reached the operating system when the stall began. */
  readonly sentBytes: number;
  readonly since: number;
}

/** What has been sent so far, if the server is waiting for the client to send the body or to read. */
function sentWhileWaiting({ req, socket }: ServerResponse): number | undefined {
  if (!socket || (req.complete && socket.writableLength === 0)) return undefined;
  return socket.bytesWritten - socket.writableLength;
}

export class OpenRequests {
  private readonly open = new Map<ServerResponse, Stall | undefined>();
  private readonly events = new EventEmitter();

  constructor(app: FastifyInstance) {
    app.addHook('preHandler', (_, { raw }, done) => {
      if (!raw.destroyed) {
        this.open.set(raw, undefined);
        raw.once('close', () => this.open.delete(raw) && this.open.size === 0 && this.events.emit('idle'));
      }
      done();
    });
  }

  /** Waits until none is open, or until `hurry` aborts. */
  async finish(stallSeconds: number, hurry: AbortSignal): Promise<void> {
    if (this.open.size === 0 || hurry.aborted) return;
    const timer = setInterval(() => this.cutStalled(stallSeconds), (1000 * stallSeconds) / CHECKS_PER_TIMEOUT);
    await Promise.race([once(this.events, 'idle'), once(hurry, 'abort')]);
    clearInterval(timer);
  }

  private cutStalled(seconds: number): void {
    const now = performance.now();
    for (const [response, stall] of this.open) {
      const sentBytes = sentWhileWaiting(response);
      if (sentBytes === undefined) this.open.set(response, undefined);
      else if (sentBytes !== stall?.sentBytes) this.open.set(response, { sentBytes, since: now });
      else if (now - stall.since >= 1000 * seconds) response.destroy();
    }
  }
}
