// Puts together OpenAI's completions API, which continues plain prompts.
import type { Api } from '../api.js';
import type { ChoicesWire } from '../openai/choices.js';
import { openAiError } from '../openai/error.js';
import { completionEvents } from './events.js';
import { parseCompletion } from './parse.js';

export const completionsApi = {
  parse: parseCompletion,
  events: completionEvents,
  error: openAiError,
} satisfies Api<ChoicesWire>;
