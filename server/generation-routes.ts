// Serves the routes that generate. A request is prepared, queued and answered, and stops when its client disconnects.
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { messageOf } from '../support/errors.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { RequestMetrics } from '../observability/request-metrics.js';
import type { Answerer } from './answerer.js';
import type { PreparationPool } from './preparation/pool.js';
import type { Route } from './preparation/prepared-request.js';
import { openResponder, type Responder } from './responder.js';
import { chatFormat, completionFormat } from './apis/openai/wire-format.js';

export interface GenerationParts {
  readonly pool: PreparationPool;
  readonly answerer: Answerer;
  readonly tokenizer: Tokenizer;
  readonly metrics: RequestMetrics;
  readonly model: string;
  readonly keepAliveSeconds: number;
  readonly onWarning: (message: string) => void;
}

function disconnectSignal(reply: FastifyReply): AbortSignal {
  const disconnection = new AbortController();
  if (reply.raw.destroyed) disconnection.abort();
  reply.raw.once('close', () => reply.raw.writableEnded || disconnection.abort());
  return disconnection.signal;
}

async function respond(route: Route, http: FastifyRequest, reply: FastifyReply, parts: GenerationParts): Promise<void> {
  const { pool, answerer, tokenizer, metrics, model, keepAliveSeconds } = parts;
  const arrivedAt = performance.now();
  const signal = disconnectSignal(reply);
  let responder: Responder | undefined;
  try {
    const request = await pool.prepare(route, http.raw, signal);
    signal.throwIfAborted();
    const answer = answerer.answer({ request, arrivedAt, signal, onItem: (item) => responder?.send(item) });
    const format = (route === 'chat' ? chatFormat : completionFormat)(tokenizer);
    responder = openResponder(reply.hijack().raw, { request, format, model, keepAliveSeconds });
    const { items, cachedTokens, outcome } = await answer;
    responder.finish(items, cachedTokens);
    metrics.count(outcome);
  } catch (error) {
    if (signal.aborted || http.socket.destroyed) {
      reply.hijack();
      metrics.count('cancelled');
    } else if (responder) {
      parts.onWarning(`a request failed: ${messageOf(error)}`);
      responder.fail({ status: 500, message: messageOf(error) });
      metrics.count('failed');
    } else {
      throw error;
    }
  }
}

export function addGenerationRoutes(app: FastifyInstance, parts: GenerationParts): void {
  app.post('/v1/chat/completions', (request, reply) => respond('chat', request, reply, parts));
  app.post('/v1/completions', (request, reply) => respond('completion', request, reply, parts));
}
