// Puts together OpenAI's Responses API.
import type { Api } from '../api.js';
import { openAiError } from '../openai/error.js';
import { responseEvents } from './events.js';
import { parseResponse, type ResponsesWire } from './parse.js';

export const responsesApi = {
  parse: parseResponse,
  events: responseEvents,
  error: openAiError,
} satisfies Api<ResponsesWire>;
