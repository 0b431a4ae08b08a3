// Defines the error that refuses a request. Each API spells a refusal in its own way.
import { UserError } from '../support/errors.js';

export interface Refusal {
  readonly status: number;
  readonly message: string;
  /** The request's field at fault. */
  readonly param?: string;
  readonly code?: string;
  readonly headers?: Readonly<Record<string, string>>;
}

export class ApiError extends UserError {
  constructor(readonly refusal: Refusal) {
    super(refusal.message);
  }
}

export const badField = (param: string, problem: string, code = 'invalid_value'): ApiError =>
  new ApiError({ status: 400, message: `${param}: ${problem}`, param, code });

export const tooBusy = (message: string, retrySeconds: number): ApiError =>
  new ApiError({ status: 429, message, code: 'server_busy', headers: { 'retry-after': String(retrySeconds) } });
