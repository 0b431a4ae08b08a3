// Runs a batch. It checks every line before the model is loaded, then keeps the engine full until each line has a result.
import { setMaxListeners } from 'node:events';
import { existsSync, statSync } from 'node:fs';
import { rmdir } from 'node:fs/promises';
import type { Engine } from '../../coordinator/types.js';
import { UserError } from '../../support/errors.js';
import { makeFolder, unreadable } from '../../support/files.js';
import { withInstallLock } from '../../support/lock.js';
import { ApiError, type Refusal } from '../api-error.js';
import { GENERATION_ROUTES } from '../apis/routes.js';
import { PreparationPool } from '../preparation/pool.js';
import type { PreparedRequest } from '../preparation/prepared-request.js';
import { rulesOf, weightsOf, type RuleSettings, type ServedModel } from '../rules.js';
import { Checkpoint } from './checkpoint.js';
import { LineAnswerer } from './line-answerer.js';
import { MAX_LINE_BYTES, readRequests, type BatchRequest, type Shard, type SoundRequest } from './requests.js';
import { Results } from './results.js';

const NO_MEMORIES = { response: () => undefined, item: () => undefined, turn: () => undefined };
const CHECKED_AT_ONCE = 8;
// So many requests more than the engine runs are kept ready, so that a finished one is replaced in the very next pass.
const SPARE_SHARE = 0.25;

export interface BatchSettings extends RuleSettings {
  readonly input: string;
  readonly out: string;
  readonly shard: Shard;
}

export interface BatchParts {
  /** What can be known of the model without loading it. */
  readonly model: ServedModel;
  readonly openEngine: () => Promise<Engine>;
  readonly onBadLine: (line: number, message: string) => void;
  /** Called once the model is loaded. `count` gives the figures as they stand. */
  readonly onStart: (count: () => BatchCount) => void;
}

export interface BatchCount {
  /** The shard's requests, and how many of them had a result before this run. */
  total: number;
  earlier: number;
  answered: number;
  refused: number;
  tokens: number;
}

/** Runs `work` on each item, `width` at a time. After a failure it takes no more, and waits for those it has begun. */
async function forEach<Item>(
  items: AsyncGenerator<Item>,
  width: number,
  work: (item: Item) => Promise<void>,
): Promise<void> {
  const workers = Array.from({ length: width }, async () => {
    for await (const item of items) await work(item);
  });
  await Promise.allSettled(workers);
  await Promise.all(workers);
}

async function prepare(pool: PreparationPool, request: BatchRequest): Promise<PreparedRequest<unknown> | Refusal> {
  if ('refusal' in request) return request.refusal;
  try {
    return await pool.prepareText(GENERATION_ROUTES[request.route].job, request.body);
  } catch (error) {
    if (error instanceof ApiError) return error.refusal;
    throw error;
  }
}

async function withPool(
  rules: ReturnType<typeof rulesOf>,
  use: (pool: PreparationPool) => Promise<void>,
): Promise<void> {
  const pool = new PreparationPool(rules, NO_MEMORIES, MAX_LINE_BYTES);
  await use(pool).finally(() => pool.close());
}

function requireFile(path: string): void {
  try {
    if (!statSync(path).isFile())
      throw new UserError(`${path} is not a regular file; a batch reads its files more than once`);
  } catch (error) {
    throw unreadable(path, error);
  }
}

/** Prepares every request that `isPending`, and reports the bad ones. `refused` counts them. */
export async function checkBatch(
  settings: Omit<BatchSettings, 'out'>,
  { model, onBadLine }: Pick<BatchParts, 'model' | 'onBadLine'>,
  isPending: (request: BatchRequest) => boolean = () => true,
): Promise<BatchCount> {
  requireFile(settings.input);
  const count = { total: 0, earlier: 0, answered: 0, refused: 0, tokens: 0 };
  await withPool(rulesOf(model, settings), (pool) =>
    forEach(readRequests(settings.input, settings.shard), CHECKED_AT_ONCE, async (request) => {
      count.total++;
      if (!isPending(request)) {
        count.earlier++;
        return;
      }
      const prepared = await prepare(pool, request);
      if ('work' in prepared) return;
      count.refused++;
      onBadLine(request.line, prepared.message);
    }),
  );
  if (count.total === 0 && settings.shard.count === 1) throw new UserError(`${settings.input} holds no request`);
  return count;
}

interface Run {
  readonly engine: Engine;
  readonly results: Results;
  readonly checkpoint: Checkpoint;
  readonly count: BatchCount;
}

/** A request that the engine fails gets no result, so that the next run tries it again. */
async function answerAll(settings: BatchSettings, run: Run, onStart: BatchParts['onStart']): Promise<void> {
  const { engine, results, checkpoint, count } = run;
  const rules = rulesOf(engine.info, settings);
  const width = Math.ceil((1 + SPARE_SHARE) * engine.info.parallel);
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  const answerer = new LineAnswerer(engine, rules.modelIds[0], checkpoint, stop.signal);
  const failures = { total: 0, inARow: 0, first: '' };
  const unanswered = (): UserError =>
    new UserError(`${failures.total} of the requests failed; run the same command to try again. ${failures.first}`);

  async function answer(request: SoundRequest, prepared: PreparedRequest<unknown>): Promise<void> {
    const outcome = await answerer.answer(request.id, GENERATION_ROUTES[request.route].api, prepared);
    if (typeof outcome === 'string') {
      results.addAnswer(request, outcome);
      checkpoint.forget(request.id);
      count.answered++;
      failures.inARow = 0;
    } else if (!stop.signal.aborted) {
      failures.total++;
      failures.first ||= `Line ${request.line}: ${outcome.message}`;
      // One bad pass fails every request in it. More failures than that in a row will not mend by themselves.
      if (++failures.inARow > 2 * width || engine.status().problem !== undefined) throw unanswered();
    }
  }

  async function settle(pool: PreparationPool, request: BatchRequest): Promise<void> {
    if (results.has(request)) return;
    const prepared = await prepare(pool, request);
    if (stop.signal.aborted) return;
    if ('work' in prepared) return answer(request as SoundRequest, prepared);
    results.addRefusal(
      request,
      prepared,
      'route' in request ? GENERATION_ROUTES[request.route].api.error(prepared) : undefined,
    );
    count.refused++;
  }

  checkpoint.begin(JSON.stringify([weightsOf(engine.info), rules.maxTokens, rules.defaults]));
  onStart(() => ({ ...count, tokens: answerer.newTokens }));
  await withPool(rules, (pool) =>
    forEach(readRequests(settings.input, settings.shard), width, (request) =>
      settle(pool, request).catch((error: unknown) => {
        stop.abort();
        throw error;
      }),
    ),
  );
  count.tokens = answerer.newTokens;
  if (failures.total > 0) throw unanswered();
}

async function resume(settings: BatchSettings, parts: BatchParts, folder: string): Promise<BatchCount> {
  const results = await Results.read(settings.out, settings.input);
  const checkpoint = await Checkpoint.read(folder);
  const begun = new Set<string>();
  const checked = await checkBatch(settings, parts, (request) => {
    if (results.has(request)) return false;
    if (checkpoint.has(request.id)) begun.add(request.id);
    return true;
  });
  checkpoint.keepOnly(begun);
  const count = { ...checked, refused: 0 };
  results.open();
  try {
    if (count.earlier < count.total) {
      const engine = await parts.openEngine();
      await answerAll(settings, { engine, results, checkpoint, count }, parts.onStart).finally(() => engine.close());
    }
  } finally {
    await Promise.all([results.close(), checkpoint.close()]);
  }
  checkpoint.remove();
  return count;
}

/** The folder `OUT.progress` holds the lock and the checkpoint, and is gone once the batch is whole. */
export async function runBatch(settings: BatchSettings, parts: BatchParts): Promise<BatchCount> {
  requireFile(settings.input);
  if (existsSync(settings.out)) requireFile(settings.out);
  const folder = `${settings.out}.progress`;
  makeFolder(folder);
  try {
    return await withInstallLock(folder, () => resume(settings, parts, folder));
  } finally {
    // This fails, rightly, while the folder still holds a checkpoint or another process's lock.
    await rmdir(folder).catch(() => undefined);
  }
}
