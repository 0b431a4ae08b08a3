// Spells a refusal as the clients of all OpenAI's APIs expect it.
import type { ErrorObject } from 'openai/resources/shared';
import type { Refusal } from '../../api-error.js';

function typeOf(status: number): string {
  if (status === 401) return 'authentication_error';
  if (status === 403) return 'permission_error';
  if (status === 429) return 'rate_limit_error';
  return status < 500 ? 'invalid_request_error' : 'server_error';
}

export function openAiError({ status, message, param, code }: Refusal): { error: ErrorObject } {
  return { error: { message, type: typeOf(status), param: param ?? null, code: code ?? null } };
}
