// Sorts the hub's errors into permanent and transient ones, and retries after the transient ones.
import pRetry, { AbortError } from 'p-retry';
import type { Response } from 'undici';
import { messageOf, UserError } from '../../support/errors.js';

const CAUSES: Readonly<Partial<Record<string, string>>> = {
  RepoNotFound: 'there is no such repository, or it is private; check --repo and HF_TOKEN',
  RevisionNotFound: 'there is no such revision; check --revision',
  EntryNotFound: 'the repository has no such file',
  GatedRepo: 'the repository is gated; accept its terms on the hub and set HF_TOKEN to a valid token',
  401: 'the server wants a valid token; set HF_TOKEN',
  403: 'the server refuses access; check HF_TOKEN',
  404: 'the server has no such file; check --repo, --revision and HF_ENDPOINT',
};

/** The error for a failed response: a UserError when a retry would not help. It names `url`, never a signed URL. */
export function responseError(url: string, { status, headers, url: answeredBy }: Response): Error {
  const isExpired = status === 403 && new URL(answeredBy).origin !== new URL(url).origin;
  if (isExpired || status === 408 || status >= 500) return new Error(`HTTP ${status}`);
  const cause = CAUSES[headers.get('x-error-code') ?? ''] ?? CAUSES[status] ?? `HTTP ${status}`;
  return new UserError(`cannot fetch ${url}: ${cause}`);
}

/** fetch says only "fetch failed", and keeps the reason one level down. */
const reasonOf = (error: unknown): string =>
  (error instanceof Error && error.cause !== undefined && messageOf(error.cause)) || messageOf(error);

export interface RetryPolicy {
  /** The wait between tries doubles, from 0.1 s up to 30 s. */
  readonly retries: number;
  readonly signal?: AbortSignal;
  readonly onWarning?: (message: string) => void;
}

export async function withRetries<Result>(
  url: string,
  { retries, signal, onWarning }: RetryPolicy,
  attempt: () => Promise<Result>,
): Promise<Result> {
  const classified = (): Promise<Result> =>
    attempt().catch((error: unknown) => {
      throw error instanceof UserError ? new AbortError(error) : new Error(reasonOf(error));
    });
  try {
    return await pRetry(classified, {
      retries,
      minTimeout: 100,
      maxTimeout: 30_000,
      signal: signal && AbortSignal.any([signal]),
      onFailedAttempt: ({ attemptNumber, message }) => {
        if (attemptNumber === 6) onWarning?.(`cannot fetch ${url} (${message}); trying again`);
      },
    });
  } catch (error) {
    throw error instanceof UserError ? error : new UserError(`cannot fetch ${url}: ${messageOf(error)}`);
  }
}
