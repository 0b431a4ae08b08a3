// Opens the engine, puts the server together around it, and takes both down again.
import type { AddressInfo } from 'node:net';
import { Registry } from 'prom-client';
import { Tokenizer } from '../model/tokenizer.js';
import { addEngineMetrics } from '../observability/engine-metrics.js';
import { liveFeed } from '../observability/live-feed.js';
import { RequestMetrics } from '../observability/request-metrics.js';
import type { Engine, EngineInfo } from '../coordinator/types.js';
import type { AccessPolicy } from './access.js';
import { cannotListen, checkAddress, urlOf, type ListenSettings } from './address.js';
import { Answerer } from './answers/answerer.js';
import { ResponseMemo } from './answers/memo.js';
import { RequestQueue } from './answers/queue.js';
import { ReasoningMemory } from './answers/reasoning-memory.js';
import { addGenerationRoutes } from './generation-routes.js';
import { createApp } from './http-app.js';
import { addInfoRoutes } from './info-routes.js';
import { OpenRequests } from './open-requests.js';
import { PreparationPool } from './preparation/pool.js';
import type { Memories } from './preparation/recall.js';
import { rulesOf, weightsOf, type RuleSettings } from './rules.js';
import { ResponseFolder } from './stored-responses/folder.js';
import { addResponseRoutes } from './stored-responses/routes.js';
import { ResponseStore } from './stored-responses/store.js';

export interface ServerSettings extends ListenSettings, RuleSettings {
  readonly maxRequestBytes: number;
  readonly queue: number;
  readonly responseMemoEntries: number;
  readonly responseMemoBytes: number;
  /** Seconds between keep-alives. */
  readonly keepAlive: number;
  /** Seconds after which a stopping server cuts a client that neither finishes its upload nor reads. */
  readonly stallTimeout: number;
  readonly stateDir?: string;
  readonly storedResponses: number;
  readonly storedResponseBytes: number;
}

export interface Server {
  readonly url: string;
  readonly model: string;
  readonly info: EngineInfo;
  /** Refuses new requests, answers those it has taken, and closes the engine. `hurry` drops them instead. */
  drain(hurry: AbortSignal): Promise<void>;
}

function describe({ device, spine, context, isMiniature }: EngineInfo): string {
  const facts = [
    device,
    spine === 'int8' ? 'int8 spine, not weight-exact' : 'weights as released',
    `context ${context.toLocaleString('en')}`,
  ];
  return (isMiniature ? [facts[0], facts[2], 'a miniature, not Kimi K3'] : facts).join(' · ');
}

async function assemble(
  engine: Engine,
  settings: ServerSettings,
  policy: AccessPolicy,
  onWarning: (message: string) => void,
) {
  const { info } = engine;
  const rules = rulesOf(info, settings);
  const [model] = rules.modelIds;
  const tokenizer = Tokenizer.open(info.modelRoot);
  const queue = new RequestQueue(info.parallel, settings.queue);
  const registry = new Registry();
  const metrics = new RequestMetrics(registry, () => queue.status());
  addEngineMetrics(registry, engine);
  const feed = liveFeed(engine, { model, description: describe(info) });

  const memo = new ResponseMemo(settings.responseMemoEntries, settings.responseMemoBytes);
  const reasoning = new ReasoningMemory();
  const answerer = new Answerer({ engine, tokenizer, queue, memo, reasoning, metrics, onWarning });
  const responses = new ResponseStore({
    answerer,
    tokenizer,
    weights: weightsOf(info),
    maxResponses: settings.storedResponses,
    maxBytes: settings.storedResponseBytes,
    folder: settings.stateDir === undefined ? undefined : new ResponseFolder(settings.stateDir, onWarning),
  });
  await responses.load();
  const memories: Memories = {
    response: (id) => responses.itemsOf(id),
    item: (id) => responses.item(id),
    turn: (key) => reasoning.find(key),
  };

  let draining = false;
  const isDraining = (): boolean => draining;
  const app = createApp({ policy, metrics, isDraining, onWarning });
  const open = new OpenRequests(app);
  const problem = (): string | undefined => engine.status().problem;
  addInfoRoutes(app, { rules, policy, registry, isDraining, problem, snapshot: () => feed(queue.status()) });
  const pool = new PreparationPool(rules, memories, settings.maxRequestBytes);
  const parts = { pool, answerer, tokenizer, metrics, model, keepAliveSeconds: settings.keepAlive };
  addGenerationRoutes(app, parts);
  addResponseRoutes(app, parts, responses);
  app.addHook('onClose', () => pool.close());

  async function drain(hurry: AbortSignal): Promise<void> {
    draining = true;
    await responses.suspendResumable();
    await open.finish(settings.stallTimeout, hurry);
    await app.close();
    await responses.close();
    await engine.close();
  }
  return { app, model, responses, drain };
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
    const { app, model, responses, drain } = await assemble(engine, settings, policy, onWarning);
    await app.listen({ host: address, port: settings.port }).catch(async (error: unknown) => {
      await app.close();
      cannotListen(error, settings);
    });
    responses.resumeAll();
    const { port } = app.server.address() as AddressInfo;
    return { url: urlOf(settings.host, port), model, info: engine.info, drain };
  } catch (error) {
    await engine.close();
    throw error;
  }
}
