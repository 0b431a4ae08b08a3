// Defines the error that refuses a request, and spells it as OpenAI's clients expect.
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

function typeOf(status: number): string {
  if (status === 401) return 'authentication_error';
  if (status === 403) return 'permission_error';
  if (status === 429) return 'rate_limit_error';
  return status < 500 ? 'invalid_request_error' : 'server_error';
}

export function errorBody({ status, message, param, code }: Refusal): object {
  return { error: { message, type: typeOf(status), param: param ?? null, code: code ?? null } };
}
