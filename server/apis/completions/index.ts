// Puts together OpenAI's completions API, which continues plain prompts.
import type { Api } from '../api.js';
import { openAiError } from '../openai/error.js';
import { completionEvents } from './events.js';
import { parseCompletion, type CompletionsWire } from './parse.js';

export const completionsApi = {
  parse: parseCompletion,
  events: completionEvents,
  error: openAiError,
} satisfies Api<CompletionsWire>;
