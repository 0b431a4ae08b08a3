// Puts together Anthropic's Messages API.
import type { Api } from '../api.js';
import { messagesError } from './error.js';
import { messageEvents } from './events.js';
import { parseMessages, type MessagesWire } from './parse.js';

export const messagesApi = {
  parse: parseMessages,
  events: messageEvents,
  error: messagesError,
} satisfies Api<MessagesWire>;
