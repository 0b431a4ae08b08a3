// Puts together OpenAI's chat completions API.
import type { Api } from '../api.js';
import type { ChoicesWire } from '../openai/choices.js';
import { openAiError } from '../openai/error.js';
import { chatEvents } from './events.js';
import { parseChat } from './parse.js';

export const chatApi = { parse: parseChat, events: chatEvents, error: openAiError } satisfies Api<ChoicesWire>;
