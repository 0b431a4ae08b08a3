// The rig's scenarios for bulk work: hundreds of unrelated sequences in each pass, and scoring.
import { scoreDocuments } from '../../coordinator/scoring/documents.js';
import type { Engine } from '../../coordinator/types.js';
import { parseConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { readUsage } from '../../placement/planner/usage.js';
import { syntheticLayers } from '../../placement/simulator/workload.js';
import { timeTrial, type EndPhase } from '../harness/phases.js';
import { realConfigJson } from '../synth/config.js';
import { draftsOf, FAVOURING, fixedDrafters } from './drafts.js';
import { FULL_SHAPE } from './model.js';
import { prompt, useRoutes, type EngineSetting, type Rig } from './rig.js';
import type { RouteRows } from './routes.js';

const POSITIONS = 512;
const TIMED_PASSES = 2;
const [DRAFTS, ACCEPTANCE_LENGTH] = [7, 3];
const [DOCUMENTS, DOCUMENT_TOKENS] = [32, 1024];
/** Wider passes go round these rows again, by when they need nearly every expert anyway. */
const DISTINCT_ROWS = 1024;

/** Every row is drawn by itself, so not even one sequence's rows share more experts than chance gives. */
function unrelatedRoutes(rig: Rig): RouteRows {
  const { geometry } = rig.model;
  const full = expertGeometry(parseConfig(realConfigJson(FULL_SHAPE)));
  const usage = rig.usage.length > 0 ? readUsage(rig.usage, full) : undefined;
  const drawn = syntheticLayers(geometry, DISTINCT_ROWS * geometry.layers, usage, 1);
  const rowsOf = (layer: number) => drawn.flatMap((row) => (row.layer === layer ? [row.experts] : []));
  return Array.from({ length: geometry.layers }, (_, index) => rowsOf(geometry.firstLayer + index));
}

/** Ends phases by the engine's own count of passes and by the clock, as no one request spans them. */
function stopwatch(engine: Engine, endPhase: EndPhase) {
  let startedAt = performance.now();
  const passesBefore = engine.status().counters.passes;
  return (tokens: number) => {
    const seconds = (performance.now() - startedAt) / 1000;
    startedAt = performance.now();
    return endPhase(seconds, tokens, engine.status().counters.passes - passesBefore);
  };
}

/**
 * Each sequence gets its own copy of one synthetic state, and a last prompt token of its own. In the passes that only
 * set the batch up, all rows take one route, which spares a sweep.
 */
async function batch(rig: Rig, label: string, { drafters }: Pick<EngineSetting, 'drafters'>): Promise<void> {
  const shared = prompt(rig, POSITIONS - 1);
  const stateDir = await rig.model.syntheticStateDir(shared, rig.options);
  await rig.withEngine({ options: { throughput: true, stateDir }, drafters }, (measure, { parallel }) => {
    const routes = unrelatedRoutes(rig);
    const firstRows = routes.map(([first]) => [first]);
    useRoutes(rig, firstRows);
    return measure(`batch of ${parallel}, ${label}`, (loaded) =>
      timeTrial(loaded, shared, async (endPhase) => {
        const lap = stopwatch(loaded.engine, endPhase);
        const request = { ...(drafters && FAVOURING), signal: rig.signal };
        const generations = Array.from({ length: parallel }, (_, last) =>
          loaded.engine.generate({ ...request, promptIds: [...shared, last] })[Symbol.asyncIterator](),
        );
        const nextTokens = async (): Promise<number> =>
          (await Promise.all(generations.map((tokens) => tokens.next()))).filter(({ done }) => !done).length;
        const runPass = async (): Promise<number> => {
          let tokens = 0;
          for (let left = drafters ? ACCEPTANCE_LENGTH : 1; left > 0; left--) tokens += await nextTokens();
          return tokens;
        };
        const promptTokens = await nextTokens();
        // A drafted pass also runs the drafts that the one before it accepted, so the first is narrower than the rest.
        if (drafters) await runPass();
        const prefill = lap(promptTokens);
        useRoutes(rig, routes);
        let tokens = 0;
        for (let pass = 0; pass < TIMED_PASSES; pass++) tokens += await runPass();
        const decode = lap(tokens);
        if (drafters) decode.simulated_tokens = tokens;
        return { ids: [], prefill, decode };
      }),
    );
  });
  await rig.model.dropStates();
}

export const batchDecode = (rig: Rig): Promise<void> => batch(rig, 'synthetic states', {});

export const draftedBatchDecode = (rig: Rig): Promise<void> =>
  batch(rig, `${DRAFTS} drafts, simulated acceptance length ${ACCEPTANCE_LENGTH}`, {
    drafters: fixedDrafters(DRAFTS, () => draftsOf(DRAFTS, ACCEPTANCE_LENGTH - 1)),
  });

export function scoring(rig: Rig): Promise<void> {
  const [count, length] = [DOCUMENTS, DOCUMENT_TOKENS].map((most) => Math.min(most, rig.maxTokens));
  const ids = prompt(rig, count * length);
  const documents = Array.from({ length: count }, (_, at) => ids.slice(at * length, (at + 1) * length));
  return rig.withEngine({ options: {} }, (measure) => {
    useRoutes(rig, unrelatedRoutes(rig));
    return measure(`scoring ${count} documents of ${length} tokens`, (loaded) =>
      timeTrial(loaded, ids, async (endPhase) => {
        const lap = stopwatch(loaded.engine, endPhase);
        let tokens = 0;
        for await (const score of scoreDocuments(loaded.engine, documents, { signal: rig.signal }))
          tokens += score.ids.length;
        return { ids: [], prefill: lap(tokens), decode: lap(0) };
      }),
    );
  });
}
