// Declares an answer as every API sees it: a series of steps, one for each token, which go to a sink.
import type { ReplyItem } from '../../coordinator/reply.js';
import type { Refusal } from '../api-error.js';

export interface Usage {
  readonly promptTokens: number;
  /** The prompt tokens that were not prefilled, thanks to a saved state or the memo. */
  readonly cachedTokens: number;
  readonly outputTokens: number;
  /** The output tokens up to the end of the reasoning. */
  readonly reasoningTokens: number;
  /** For a request with a prediction: how many of its tokens appear in the answers, and how many do not. */
  readonly prediction?: { readonly accepted: number; readonly rejected: number };
}

export interface Step extends ReplyItem {
  /** Which of the request's choices the token belongs to. The steps of several choices interleave. */
  readonly choice: number;
  /** The token is one of the prompt's, repeated ahead of the answer. */
  readonly isEcho?: boolean;
  /** The totals of all choices. Only the answer's very last step has them. */
  readonly usage?: Usage;
}

/** An answer ends with a step that has `usage`, or with `fail`. */
export interface AnswerSink {
  /** The request has left the queue. */
  begin?(): void;
  push(step: Step): void;
  fail(refusal: Refusal): void;
}

/** How an answer fails when its signal aborts it. */
export const CANCELLED: Refusal = { status: 499, message: 'The answer was cancelled.', code: 'cancelled' };

export const joined = (items: readonly ReplyItem[], field: 'content' | 'reasoning'): string =>
  items.map((item) => item[field]).join('');
