// Lists the routes that generate, each with its API and the preparation job that parses its requests.
import type { Api } from './api.js';
import { chatApi } from './chat/index.js';
import { completionsApi } from './completions/index.js';
import { messagesApi } from './messages/index.js';
import { responsesApi } from './responses/index.js';

/** A route's job gives exactly the wire data that its API reads, so code that serves any route need not know its type. */
const route = <const Job extends string, Wire>(job: Job, api: Api<Wire>): { job: Job; api: Api<unknown> } => ({
  job,
  api: api as Api<unknown>,
});

export const GENERATION_ROUTES = {
  '/v1/chat/completions': route('chat', chatApi),
  '/v1/completions': route('completions', completionsApi),
  '/v1/responses': route('responses', responsesApi),
  '/v1/messages': route('messages', messagesApi),
};

export type GenerationRoute = keyof typeof GENERATION_ROUTES;
