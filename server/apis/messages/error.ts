// Spells a refusal as Anthropic's clients expect it.
import type { IncomingHttpHeaders } from 'node:http';
import type { ErrorType } from '@anthropic-ai/sdk/resources/shared';
import type { Refusal } from '../../api-error.js';

// The API documents `request_too_large`, though its SDK's type leaves it out.
const TYPES: Partial<Record<number, ErrorType | 'request_too_large'>> = {
  401: 'authentication_error',
  403: 'permission_error',
  404: 'not_found_error',
  413: 'request_too_large',
  429: 'rate_limit_error',
  503: 'overloaded_error',
};

export const isAnthropicRequest = ({ url, headers }: { url: string; headers: IncomingHttpHeaders }): boolean =>
  'anthropic-version' in headers || /^\/+v1\/+messages\b/.test(url);

export function messagesError({ status, message, code }: Refusal): object {
  const type = TYPES[status] ?? (status < 500 ? 'invalid_request_error' : 'api_error');
  // Claude Code compacts its history when it sees these words.
  const lead = code === 'context_length_exceeded' ? 'prompt is too long: ' : '';
  return { type: 'error', error: { type, message: lead + message }, request_id: null };
}
