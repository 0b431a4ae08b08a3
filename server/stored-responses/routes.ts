// Serves the routes under /v1/responses, which create a response and then fetch, stream, cancel or delete it.
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { ApiError, badField } from '../api-error.js';
import { answerHead } from '../apis/api.js';
import { checkFields } from '../apis/fields.js';
import { ResponseEvents } from '../apis/responses/events.js';
import { itemId } from '../apis/responses/ids.js';
import { responsesApi } from '../apis/responses/index.js';
import { afterPreparing, type GenerationParts } from '../generation-routes.js';
import { openResponder } from '../responder.js';
import type { ResponseStore } from './store.js';
import type { StoredResponse } from './stored-response.js';

interface ById {
  Params: { id: string };
  Querystring: Record<string, unknown>;
}

const retrieveQuery = z.object({
  stream: z.stringbool().default(false),
  starting_after: z.coerce.number().int().min(-1).default(-1),
});

const listQuery = z.object({
  order: z.enum(['asc', 'desc']).default('desc'),
  limit: z.coerce.number().int().min(1).max(100).default(20),
  after: z.string().optional(),
});

/** A listed item has an id of this server's, and a message's content is a list of parts. */
function listedItem(text: string, id: string): object {
  const item = JSON.parse(text) as { role?: string; content?: unknown };
  const type = item.role === 'assistant' ? 'output_text' : 'input_text';
  const content = typeof item.content === 'string' ? [{ type, text: item.content }] : item.content;
  return { type: 'message', ...item, id, content };
}

function listInput({ journal: { head } }: StoredResponse, { order, limit, after }: z.infer<typeof listQuery>): object {
  const items = head.wire.input.map((text, index) => ({ text, id: itemId('in', head.id, index) }));
  if (order === 'desc') items.reverse();
  const start = items.findIndex(({ id }) => id === after) + 1;
  if (after !== undefined && start === 0) throw badField('after', 'it names no input item of this response');
  const page = items.slice(start, start + limit);
  return {
    object: 'list',
    data: page.map(({ text, id }) => listedItem(text, id)),
    first_id: page.at(0)?.id ?? null,
    last_id: page.at(-1)?.id ?? null,
    has_more: start + limit < items.length,
  };
}

export function addResponseRoutes(app: FastifyInstance, parts: GenerationParts, store: ResponseStore): void {
  const { tokenizer, model, keepAliveSeconds } = parts;

  function find({ params }: FastifyRequest<ById>): StoredResponse {
    const response = store.get(params.id);
    if (response) return response;
    throw new ApiError({ status: 404, message: 'No response is stored under that id.', code: 'response_not_found' });
  }

  function send(response: StoredResponse, reply: FastifyReply, stream: boolean, startingAfter?: number): void {
    const { raw } = reply.hijack();
    const events = new ResponseEvents(response.journal.head, tokenizer, startingAfter);
    const responder = openResponder(raw, { stream, events, error: responsesApi.error, keepAliveSeconds });
    raw.once('close', response.follow({ ...responder, suspend: () => raw.destroy() }));
  }

  app.post(
    '/v1/responses',
    afterPreparing(parts, 'responses', async (request, { reply, arrivedAt, signal }) => {
      const response = store.start(answerHead(request, model), { work: request.work, arrivedAt });
      const { background } = request.wire.settings;
      // A client must not learn the id of a background response that a crash could still lose.
      if (background) await response.file?.flush();
      else signal.addEventListener('abort', () => void response.cancel());
      if (background && !request.stream) await reply.send(response.snapshot());
      else send(response, reply, request.stream);
    }),
  );
  app.get<ById>('/v1/responses/:id', (request, reply) => {
    const query = checkFields(retrieveQuery, request.query);
    if (query.stream) send(find(request), reply, true, query.starting_after);
    else reply.header('cache-control', 'no-store').send(find(request).snapshot());
  });
  app.post<ById>('/v1/responses/:id/cancel', async (request) => {
    const response = find(request);
    await response.cancel();
    return response.snapshot();
  });
  app.delete<ById>('/v1/responses/:id', async (request) => {
    await store.delete(find(request));
    return { id: request.params.id, object: 'response', deleted: true };
  });
  app.get<ById>('/v1/responses/:id/input_items', (request) =>
    listInput(find(request), checkFields(listQuery, request.query)),
  );
}
