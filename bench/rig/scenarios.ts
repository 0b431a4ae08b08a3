// What the rig measures. Each scenario starts an engine of its own, and so a cold cache.
import type { EngineOptions } from '../../coordinator/types.js';
import { parseConfig } from '../../model/config.js';
import { UserError } from '../../support/errors.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { timeGeneration } from '../harness/generation.js';
import { realConfigJson } from '../synth/config.js';
import { simulatedGuesser } from './guesses.js';
import { FULL_SHAPE } from './model.js';
import type { ScenarioName } from './names.js';
import { prompt, randomDrafters, useRoutes, type EngineSetting, type Rig } from './rig.js';
import { fittedRoutes, recordedRoutes, uniformRoutes, type RecordedRoutes } from './routes.js';
import { batchDecode, draftedBatchDecode, scoring } from './throughput.js';

const UNAIDED: EngineOptions = { cacheGb: 0, prefetch: false };
const [SHORT_PROMPT, LONG_PROMPT] = [512, 8192];
const LONG_CONTEXT = 131_072;
const ACCEPTANCE_LENGTHS = [2, 4, 8];
const DRAFTED_PASSES = 3;

interface Decoding {
  readonly name: string;
  readonly promptIds: readonly number[];
  /** Passes to time after the first token. */
  readonly passes: number;
  /** Whether every row of those passes is counted as a simulated token. */
  readonly simulatesAcceptance?: boolean;
}

/** As `rig.withEngine`, for measurements of one request at a time. */
function withEngine(
  rig: Rig,
  setting: EngineSetting,
  use: (measure: (what: Decoding) => Promise<void>) => Promise<void>,
): Promise<void> {
  return rig.withEngine(setting, (measure) =>
    use(({ name, promptIds, passes, simulatesAcceptance }) =>
      measure(name, async (loaded) => {
        // With no limit of its own, the last pass is drafted like the others.
        const timed = await timeGeneration(
          loaded,
          { promptIds, signal: rig.signal },
          1 + Math.min(passes, rig.maxTokens),
        );
        const { decode } = timed.trial;
        if (simulatesAcceptance) decode.simulated_tokens = (decode.passes ?? 0) + (decode.drafts ?? 0);
        return timed;
      }),
    ),
  );
}

function recorded({ trace }: Rig): RecordedRoutes {
  if (trace === undefined)
    throw new UserError('this scenario replays a router trace of Kimi K3; give one with --replay');
  return recordedRoutes(trace, expertGeometry(parseConfig(realConfigJson(FULL_SHAPE))));
}

async function longContext(rig: Rig): Promise<void> {
  const promptIds = prompt(rig, LONG_CONTEXT + 1);
  const stateDir = await rig.model.syntheticStateDir(promptIds.slice(0, -1), rig.options);
  const options = { ...UNAIDED, stateDir, context: LONG_CONTEXT + 1024 };
  await withEngine(rig, { options }, (measure) =>
    measure({ name: '131,072 positions, synthetic state', promptIds, passes: 16 }),
  );
  await rig.model.dropStates();
}

const prefill =
  (lengths: readonly number[]) =>
  (rig: Rig): Promise<void> =>
    withEngine(rig, { options: { cacheGb: 0 } }, async (measure) => {
      for (const length of new Set(lengths.map((tokens) => Math.min(tokens, rig.maxTokens)))) {
        useRoutes(rig, uniformRoutes(rig.model.geometry, length));
        await measure({ name: `${length}-token prompt, uniform routes`, promptIds: prompt(rig, length), passes: 0 });
      }
    });

const replayed = (
  rig: Rig,
  name: string,
  { layers, promptRows }: RecordedRoutes,
  setting: EngineSetting = { options: {} },
): Promise<void> =>
  withEngine(rig, setting, (measure) => {
    useRoutes(rig, layers);
    return measure({ name, promptIds: prompt(rig, promptRows), passes: layers[0].length - promptRows });
  });

/**
 * Times passes of 2, 4 and 8 rows on recorded routes, and counts each as if it had yielded that many tokens.
 */
async function simulatedDrafts(rig: Rig): Promise<void> {
  const { layers } = recorded(rig);
  let width = 0;
  const drafters = randomDrafters(rig, Math.max(...ACCEPTANCE_LENGTHS) - 1, () => width);
  await withEngine(rig, { options: UNAIDED, drafters }, async (measure) => {
    for (const rows of ACCEPTANCE_LENGTHS) {
      width = rows - 1;
      // Each pass gets rows that really followed each other, spread over the recording.
      const starts = Array.from({ length: DRAFTED_PASSES }, (_, pass) =>
        Math.floor((pass * (layers[0].length - rows)) / (DRAFTED_PASSES - 1)),
      );
      useRoutes(
        rig,
        layers.map((all) => [all[0], ...starts.flatMap((start) => all.slice(start, start + rows))]),
      );
      const name = `simulated acceptance length ${rows}`;
      await measure({ name, promptIds: prompt(rig, 1), passes: DRAFTED_PASSES, simulatesAcceptance: true });
    }
  });
}

/** The same work twice on one host, since hosts differ by more than some of packing's gains. */
async function comparePacking(measure: (label: string, setting: EngineSetting) => Promise<void>): Promise<void> {
  await measure('unpacked', { options: { packSpine: 'off' }, packsExperts: false });
  await measure('packed', { options: { packSpine: 'on' }, packsExperts: true });
}

const uncached = (rig: Rig, label: string, setting: EngineSetting): Promise<void> =>
  withEngine(rig, { ...setting, options: { ...setting.options, ...UNAIDED } }, async (measure) => {
    await measure({ name: `${label}, no cache`, promptIds: prompt(rig, 1), passes: 16 });
    const length = Math.min(SHORT_PROMPT, rig.maxTokens);
    useRoutes(rig, uniformRoutes(rig.model.geometry, length));
    await measure({ name: `${label}, ${length}-token prompt`, promptIds: prompt(rig, length), passes: 0 });
  });

/** Replayed routes do not follow from the weights, so the look-ahead's guesses are simulated. */
async function lookAhead(rig: Rig): Promise<void> {
  const arms = [
    ['no cache', { cacheGb: 0 }, 32],
    ['defaults', {}, 256],
  ] as const;
  for (const [label, options, passes] of arms) {
    await withEngine(rig, { options }, (measure) => {
      useRoutes(rig, fittedRoutes(rig.model.geometry, passes + 1), simulatedGuesser(rig.model.config));
      return measure({ name: `${label}, simulated look-ahead`, promptIds: prompt(rig, 1), passes });
    });
  }
}

const steadyDecode = (name: string, passes: number, setting: EngineSetting) => (rig: Rig) =>
  withEngine(rig, setting, (measure) => measure({ name, promptIds: prompt(rig, 1), passes }));

export const SCENARIOS: Record<ScenarioName, (rig: Rig) => Promise<void>> = {
  decode: steadyDecode('no cache', 128, { options: UNAIDED }),
  'real-bytes': steadyDecode('real bytes at a third of the rate', 8, { options: UNAIDED, drives: 'real' }),
  'small-gpu': steadyDecode('24 GB of VRAM, int8 spine', 16, { options: { ...UNAIDED, vramGb: 24, spine: 'int8' } }),
  prefill: prefill([SHORT_PROMPT, LONG_PROMPT]),
  'long-prompt': prefill([LONG_PROMPT]),
  'long-context': longContext,
  drafts: simulatedDrafts,
  replay: (rig) => replayed(rig, 'defaults, recorded routes', recorded(rig)),
  'synthetic-trace': (rig) =>
    replayed(rig, 'defaults, synthetic routes', {
      layers: fittedRoutes(rig.model.geometry, 513),
      promptRows: 1,
    }),
  packing: (rig) =>
    comparePacking((label, setting) => replayed(rig, `${label}, recorded routes`, recorded(rig), setting)),
  'look-ahead': lookAhead,
  batch: batchDecode,
  'batch-drafts': draftedBatchDecode,
  scoring,
  'packing-uncached': (rig) => comparePacking((label, setting) => uncached(rig, label, setting)),
};
