// Opens the engine, puts the server together around it, and takes both down again.
import { EventEmitter, once } from 'node:events';
import type { AddressInfo } from 'node:net';
import type { FastifyInstance } from 'fastify';
import { Registry } from 'prom-client';
import { Tokenizer } from '../model/tokenizer.js';
import { addEngineMetrics } from '../observability/engine-metrics.js';
import { liveFeed } from '../observability/live-feed.js';
import { RequestMetrics } from '../observability/request-metrics.js';
import type { Engine, EngineInfo } from '../coordinator/types.js';
import type { AccessPolicy } from './access.js';
import { cannotListen, checkAddress, urlOf, type ListenSettings } from './address.js';
import { Answerer } from './answerer.js';
import { addGenerationRoutes } from './generation-routes.js';
import { createApp } from './http-app.js';
import { addInfoRoutes } from './info-routes.js';
import { ResponseMemo } from './memo.js';
import { modelIdsOf } from './model-ids.js';
import { PreparationPool } from './preparation/pool.js';
import { RequestQueue } from './queue.js';

export interface ServerSettings extends ListenSettings {
  readonly maxTokens: number;
  readonly maxRequestBytes: number;
  readonly queue: number;
  readonly responseMemoEntries: number;
  readonly responseMemoBytes: number;
  /** Seconds between keep-alives. */
  readonly keepAlive: number;
}

export interface Server {
  readonly url: string;
  readonly model: string;
  readonly info: EngineInfo;
  /** Refuses new requests, answers those it has taken, and closes the engine. `hurry` drops them instead. */
  drain(hurry: AbortSignal): Promise<void>;
}

/** Returns a function that waits until no POST is left unanswered. */
function watchRequests(app: FastifyInstance): () => Promise<unknown> {
  const events = new EventEmitter();
  let open = 0;
  app.addHook('preHandler', (request, reply, done) => {
    if (request.method === 'POST' && !reply.raw.destroyed) {
      open++;
      reply.raw.once('close', () => --open === 0 && events.emit('idle'));
    }
    done();
  });
  return () => (open === 0 ? Promise.resolve() : once(events, 'idle'));
}

function describe({ device, spine, context, isMiniature }: EngineInfo): string {
  const facts = [
    device,
    spine === 'int8' ? 'int8 spine, not weight-exact' : 'weights as released',
    `context ${context.toLocaleString('en')}`,
  ];
  return (isMiniature ? [facts[0], facts[2], 'a miniature, not Kimi K3'] : facts).join(' · ');
}

function assemble(
  engine: Engine,
  settings: ServerSettings,
  policy: AccessPolicy,
  onWarning: (message: string) => void,
) {
  const { modelRoot, vocabulary, context, parallel, isMiniature } = engine.info;
  const rules = { modelRoot, vocabulary, context, modelIds: modelIdsOf(isMiniature), maxTokens: settings.maxTokens };
  const [model] = rules.modelIds;
  const tokenizer = Tokenizer.open(modelRoot);
  const queue = new RequestQueue(parallel, settings.queue);
  const memo = new ResponseMemo(settings.responseMemoEntries, settings.responseMemoBytes);
  const registry = new Registry();
  const metrics = new RequestMetrics(registry, () => queue.status());
  addEngineMetrics(registry, engine);
  const feed = liveFeed(engine, { model, description: describe(engine.info) });
  const answerer = new Answerer(engine, tokenizer, queue, memo, metrics);

  let draining = false;
  const isDraining = (): boolean => draining;
  const app = createApp({ policy, metrics, isDraining, onWarning });
  const untilIdle = watchRequests(app);
  addInfoRoutes(app, { rules, policy, registry, isDraining, snapshot: () => feed(queue.status()) });
  const pool = new PreparationPool(rules, settings.maxRequestBytes);
  addGenerationRoutes(app, {
    pool,
    answerer,
    tokenizer,
    metrics,
    model,
    keepAliveSeconds: settings.keepAlive,
    onWarning,
  });
  app.addHook('onClose', () => pool.close());

  async function drain(hurry: AbortSignal): Promise<void> {
    draining = true;
    if (!hurry.aborted) await Promise.race([untilIdle(), once(hurry, 'abort')]);
    await app.close();
    await engine.close();
  }
  return { app, model, drain };
}

/** Calls `openEngine` only once the settings are known to be good. */
export async function startServer(
  settings: ServerSettings,
  openEngine: () => Promise<Engine>,
  onWarning: (message: string) => void,
): Promise<Server> {
  const { address, policy } = await checkAddress(settings);
  const engine = await openEngine();
  try {
    const { app, model, drain } = assemble(engine, settings, policy, onWarning);
    await app.listen({ host: address, port: settings.port }).catch(async (error: unknown) => {
      await app.close();
      cannotListen(error, settings);
    });
    const { port } = app.server.address() as AddressInfo;
    return { url: urlOf(settings.host, port), model, info: engine.info, drain };
  } catch (error) {
    await engine.close();
    throw error;
  }
}
