// Serves the routes that only report: models, health, metrics and the live page.
import type { FastifyInstance } from 'fastify';
import type { Registry } from 'prom-client';
import { buildLivePage } from '../observability/live-page.js';
import type { LiveSnapshot } from '../observability/live-snapshot.js';
import { holdsKey, KEY_CHALLENGE, type AccessPolicy } from './access.js';
import { checkModelId } from './model-ids.js';
import type { RequestRules } from './preparation/prepared-request.js';

export interface InfoParts {
  readonly rules: RequestRules;
  readonly policy: AccessPolicy;
  readonly registry: Registry;
  readonly snapshot: () => LiveSnapshot;
  readonly isDraining: () => boolean;
}

export function addInfoRoutes(
  app: FastifyInstance,
  { rules, policy, registry, snapshot, isDraining }: InfoParts,
): void {
  const page = buildLivePage();
  const model = {
    id: rules.modelIds[0],
    object: 'model',
    created: Math.floor(Date.now() / 1000),
    owned_by: 'deltafin',
    context_length: rules.context,
  };

  app.get('/v1/models', () => ({ object: 'list', data: [model] }));
  app.get<{ Params: { id: string } }>('/v1/models/:id', (request) => {
    checkModelId(request.params.id, rules.modelIds);
    return model;
  });
  app.get('/healthz', (_, reply) => (isDraining() ? reply.code(503).send({ status: 'draining' }) : { status: 'ok' }));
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
