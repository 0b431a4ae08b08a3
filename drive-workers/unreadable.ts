// Remembers that something could not be read from any holder, and tries it again in the background until it can be.
// Meanwhile hardly any request can succeed, which a server must be able to tell its health checks.

const RETRY_MS = 2000;

export class Unreadable {
  /** The message of the failure that is being retried. */
  problem: string | undefined;
  #timer: NodeJS.Timeout | undefined;
  #isClosed = false;

  /** `retry` reads the same thing again. While one failure is being retried, others are not noted. */
  note({ message }: Error, retry: () => Promise<unknown>): void {
    if (this.problem !== undefined || this.#isClosed) return;
    this.problem = message;
    this.#retryLater(retry);
  }

  close(): void {
    this.#isClosed = true;
    clearTimeout(this.#timer);
  }

  #retryLater(retry: () => Promise<unknown>): void {
    if (this.#isClosed) return;
    const attempt = (): unknown =>
      retry().then(
        () => (this.problem = undefined),
        () => this.#retryLater(retry),
      );
    this.#timer = setTimeout(attempt, RETRY_MS).unref();
  }
}
