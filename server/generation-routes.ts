// Serves the routes that read a prompt. A request is prepared, queued and answered, and stops when its client disconnects.
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import type { Tokenizer } from '../model/tokenizer.js';
import type { RequestMetrics } from '../observability/request-metrics.js';
import type { Answerer } from './answers/answerer.js';
import { answerHead, type Api } from './apis/api.js';
import { chatApi } from './apis/chat/index.js';
import { completionsApi } from './apis/completions/index.js';
import { messagesApi } from './apis/messages/index.js';
import type { Job, JobResult } from './preparation/jobs.js';
import type { PreparationPool } from './preparation/pool.js';
import type { PreparedRequest } from './preparation/prepared-request.js';
import { openResponder } from './responder.js';

export interface GenerationParts {
  readonly pool: PreparationPool;
  readonly answerer: Answerer;
  readonly tokenizer: Tokenizer;
  readonly metrics: RequestMetrics;
  readonly model: string;
  readonly keepAliveSeconds: number;
}

export interface Arrival {
  readonly reply: FastifyReply;
  /** `performance.now()` when the request arrived. */
  readonly arrivedAt: number;
  /** Aborts if the client disconnects before its response has ended. */
  readonly signal: AbortSignal;
}

function disconnectSignal(reply: FastifyReply): AbortSignal {
  const disconnection = new AbortController();
  if (reply.raw.destroyed) disconnection.abort();
  reply.raw.once('close', () => reply.raw.writableEnded || disconnection.abort());
  return disconnection.signal;
}

/** Makes a route's handler, which runs `job` on the body and passes the result to `respond`. */
export function afterPreparing<Name extends Job>(
  { pool, metrics }: GenerationParts,
  job: Name,
  respond: (result: JobResult<Name>, arrival: Arrival) => Promise<unknown> | FastifyReply,
): (request: FastifyRequest, reply: FastifyReply) => Promise<void> {
  return async (request, reply) => {
    const arrival = { reply, arrivedAt: performance.now(), signal: disconnectSignal(reply) };
    try {
      const result = await pool.prepare(job, request.raw, arrival.signal);
      arrival.signal.throwIfAborted();
      await respond(result, arrival);
    } catch (error) {
      if (!arrival.signal.aborted && !request.socket.destroyed) throw error;
      reply.hijack();
      metrics.count('cancelled');
    }
  };
}

export function addGenerationRoutes(app: FastifyInstance, parts: GenerationParts): void {
  const { answerer, tokenizer, model, keepAliveSeconds } = parts;
  const answerAs =
    <Wire>({ events, error }: Api<Wire>) =>
    (request: PreparedRequest<Wire>, { reply, arrivedAt, signal }: Arrival): Promise<void> => {
      const { work, stream } = request;
      const spelling = { events: events(answerHead(request, model), tokenizer), error };
      const answering = answerer.admit({ work, arrivedAt, signal });
      return answering(openResponder(reply.hijack().raw, { ...spelling, stream, keepAliveSeconds }));
    };
  app.post('/v1/chat/completions', afterPreparing(parts, 'chat', answerAs(chatApi)));
  app.post('/v1/completions', afterPreparing(parts, 'completions', answerAs(completionsApi)));
  app.post('/v1/messages', afterPreparing(parts, 'messages', answerAs(messagesApi)));

  const sendJson = (text: string, { reply }: Arrival): FastifyReply => reply.type('application/json').send(text);
  app.post('/v1/messages/count_tokens', afterPreparing(parts, 'countMessages', sendJson));
  app.post('/v1/responses/input_tokens', afterPreparing(parts, 'countResponses', sendJson));
  app.post('/tokenize', afterPreparing(parts, 'tokenize', sendJson));
  app.post('/detokenize', afterPreparing(parts, 'detokenize', sendJson));
}
