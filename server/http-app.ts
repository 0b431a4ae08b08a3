// Creates the fastify instance, without routes. It checks access, and words and counts every refusal.
import { fastify, type FastifyInstance, type FastifyReply, type FastifyRequest } from 'fastify';
import { messageOf } from '../support/errors.js';
import type { RequestOutcome, RequestMetrics } from '../observability/request-metrics.js';
import { checkOrigin, corsHeaders, holdsKey, missingKey, type AccessPolicy } from './access.js';
import { ApiError, type Refusal } from './api-error.js';
import { isAnthropicRequest, messagesError } from './apis/messages/error.js';
import { openAiError } from './apis/openai/error.js';

export interface AppParts {
  readonly policy: AccessPolicy;
  readonly metrics: RequestMetrics;
  readonly isDraining: () => boolean;
  readonly onWarning: (message: string) => void;
}

// The time allowed for receiving a request. An answer has no time limit.
const REQUEST_TIMEOUT_MS = 300_000;
const KEYLESS_ROUTES = ['/healthz', '/'];
const OUTCOMES: Partial<Record<number, RequestOutcome>> = {
  401: 'denied',
  403: 'denied',
  429: 'busy',
  500: 'failed',
  503: 'busy',
};

function refusalOf(error: unknown): Refusal {
  if (error instanceof ApiError) return error.refusal;
  const status = error instanceof Error && 'statusCode' in error ? Number(error.statusCode) : 500;
  return { status, message: messageOf(error) };
}

/** The routes check bodies with zod. Given this, fastify starts sooner, since it loads no schema compiler. */
function noSchemas(): never {
  throw new Error('a route may not have a JSON schema');
}

export function createApp({ policy, metrics, isDraining, onWarning }: AppParts): FastifyInstance {
  function refuse(error: unknown, request: FastifyRequest, reply: FastifyReply): void {
    const refusal = refusalOf(error);
    if (refusal.status === 500) onWarning(`a request failed: ${refusal.message}`);
    if (request.method === 'POST') metrics.count(OUTCOMES[refusal.status] ?? 'invalid');
    reply
      .code(refusal.status)
      .headers(refusal.headers ?? {})
      .send(isAnthropicRequest(request) ? messagesError(refusal) : openAiError(refusal));
  }

  function letIn(request: FastifyRequest): void {
    if (!KEYLESS_ROUTES.includes(request.routeOptions.url ?? '') && !holdsKey(request.headers, policy))
      throw missingKey();
    if (isDraining() && request.method === 'POST') {
      throw new ApiError({ status: 503, message: 'The server is shutting down.', code: 'shutting_down' });
    }
  }

  const app = fastify({
    requestTimeout: REQUEST_TIMEOUT_MS,
    forceCloseConnections: true,
    frameworkErrors: refuse,
    schemaController: { compilersFactory: { buildValidator: noSchemas, buildSerializer: noSchemas } },
    routerOptions: { ignoreTrailingSlash: true, ignoreDuplicateSlashes: true },
  });
  // The routes read bodies themselves, as JSON whatever their type is said to be.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', (_request, _body, done) => done(null));
  app.addHook('onRequest', (request, reply, done) => {
    reply.raw.setHeader('x-content-type-options', 'nosniff');
    checkOrigin(request.headers, policy);
    // These go on the raw response, since an answer is written past fastify.
    const cors = corsHeaders(request.headers, policy);
    for (const [name, value] of Object.entries(cors ?? {})) reply.raw.setHeader(name, value);
    // A browser sends no key with its preflight request.
    if (cors && request.method === 'OPTIONS') return void reply.code(204).send();
    letIn(request);
    done();
  });
  app.setErrorHandler(refuse);
  app.setNotFoundHandler(({ method, url }) => {
    const message = `There is no ${method} ${url.slice(0, 200)}. The routes that generate are POST /v1/chat/completions, /v1/completions, /v1/responses and /v1/messages.`;
    throw new ApiError({ status: 404, message, code: 'unknown_url' });
  });
  return app;
}
