// Serves the routes that only report: models, the tokenizer, health, metrics and the live page.
import type { ModelInfo } from '@anthropic-ai/sdk/resources/models';
import type { FastifyInstance } from 'fastify';
import type { Registry } from 'prom-client';
import { buildLivePage } from '../observability/live-page.js';
import type { LiveSnapshot } from '../observability/live-snapshot.js';
import { holdsKey, KEY_CHALLENGE, type AccessPolicy } from './access.js';
import { isAnthropicRequest } from './apis/messages/error.js';
import { checkModelId } from './model-ids.js';
import type { RequestRules } from './preparation/prepared-request.js';

export interface InfoParts {
  readonly rules: RequestRules;
  readonly policy: AccessPolicy;
  readonly registry: Registry;
  readonly snapshot: () => LiveSnapshot;
  readonly isDraining: () => boolean;
  /** Why no request can succeed at present, if that is so. */
  readonly problem: () => string | undefined;
}

function addModelRoutes(app: FastifyInstance, { modelIds, context, maxTokens }: RequestRules): void {
  const [id] = modelIds;
  const now = new Date();
  const created = Math.floor(now.getTime() / 1000);
  const openAiModel = { id, object: 'model', created, owned_by: 'deltafin', context_length: context };
  const anthropicModel: ModelInfo = {
    id,
    type: 'model',
    display_name: id,
    created_at: now.toISOString(),
    max_input_tokens: context,
    max_tokens: Math.min(context, maxTokens),
    lifecycle: 'active',
    capabilities: null,
    line: null,
    deprecated_at: null,
    retires_at: null,
  };
  app.get('/v1/models', (request) =>
    isAnthropicRequest(request)
      ? { data: [anthropicModel], has_more: false, first_id: id, last_id: id }
      : { object: 'list', data: [openAiModel] },
  );
  // An id may hold a slash.
  app.get<{ Params: { '*': string } }>('/v1/models/*', (request) => {
    checkModelId(request.params['*'], modelIds);
    return isAnthropicRequest(request) ? anthropicModel : openAiModel;
  });
}

export function addInfoRoutes(app: FastifyInstance, parts: InfoParts): void {
  const { rules, policy, registry, snapshot, isDraining } = parts;
  const page = buildLivePage();
  addModelRoutes(app, rules);
  // These are K3's spellings. Its chat format is code, so there is no template to give.
  app.get('/tokenizer_info', () => ({
    bos_token: '[BOS]',
    eos_token: '[EOS]',
    pad_token: '[PAD]',
    chat_template: null,
  }));
  app.get('/healthz', (request, reply) => {
    if (isDraining()) return reply.code(503).send({ status: 'draining' });
    const problem = parts.problem();
    if (problem === undefined) return { status: 'ok' };
    // The route needs no key, and a problem may name paths.
    return reply
      .code(503)
      .send({ status: 'failing', problem: holdsKey(request.headers, policy) ? problem : undefined });
  });
  app.get('/metrics', async (_, reply) => reply.type(registry.contentType).send(await registry.metrics()));
  app.get('/live', snapshot);
  app.get('/', (request, reply) => {
    // The page holds no data, and is itself the form that asks for the key.
    if (!holdsKey(request.headers, policy)) reply.code(401).headers(KEY_CHALLENGE);
    return reply
      .type('text/html; charset=utf-8')
      .header('content-security-policy', page.contentSecurityPolicy)
      .send(page.html);
  });
}
