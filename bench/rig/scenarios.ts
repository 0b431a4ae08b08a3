// What the rig measures. Each scenario starts an engine of its own, and so a cold cache.
import { recorded, UNAIDED, withDecoding } from './decoding.js';
import { narrowDrafts, wideDrafts } from './drafts.js';
import { simulatedGuesser } from './guesses.js';
import type { ScenarioName } from './names.js';
import { prompt, useRoutes, type EngineSetting, type Rig } from './rig.js';
import { fittedRoutes, uniformRoutes, type RecordedRoutes } from './routes.js';
import { batchDecode, draftedBatchDecode, scoring } from './throughput.js';

const [SHORT_PROMPT, LONG_PROMPT] = [512, 8192];
const LONG_CONTEXT = 131_072;

async function longContext(rig: Rig): Promise<void> {
  const promptIds = prompt(rig, LONG_CONTEXT + 1);
  const stateDir = await rig.model.syntheticStateDir(promptIds.slice(0, -1), rig.options);
  const options = { ...UNAIDED, stateDir, context: LONG_CONTEXT + 1024 };
  await withDecoding(rig, { options }, (measure) =>
    measure({ name: '131,072 positions, synthetic state', promptIds, passes: 16 }),
  );
  await rig.model.dropStates();
}

const prefill =
  (lengths: readonly number[]) =>
  (rig: Rig): Promise<void> =>
    withDecoding(rig, { options: { cacheGb: 0 } }, async (measure) => {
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
  withDecoding(rig, setting, (measure) => {
    useRoutes(rig, layers);
    return measure({ name, promptIds: prompt(rig, promptRows), passes: layers[0].length - promptRows });
  });

/** The same work twice on one host, since hosts differ by more than some of packing's gains. */
async function comparePacking(measure: (label: string, setting: EngineSetting) => Promise<void>): Promise<void> {
  await measure('unpacked', { options: { packSpine: 'off' }, packsExperts: false });
  await measure('packed', { options: { packSpine: 'on' }, packsExperts: true });
}

const uncached = (rig: Rig, label: string, setting: EngineSetting): Promise<void> =>
  withDecoding(rig, { ...setting, options: { ...setting.options, ...UNAIDED } }, async (measure) => {
    await measure({ name: `${label}, no cache`, promptIds: prompt(rig, 1), passes: 16 });
    const length = Math.min(SHORT_PROMPT, rig.maxTokens);
    useRoutes(rig, uniformRoutes(rig.model.geometry, length));
    await measure({ name: `${label}, ${length}-token prompt`, promptIds: prompt(rig, length), passes: 0 });
  });

/** Replayed routes do not follow from the weights, so the look-ahead's guesses are simulated. */
const lookAhead = (label: string, passes: number, setting: EngineSetting) => (rig: Rig) =>
  withDecoding(rig, setting, (measure) => {
    useRoutes(rig, fittedRoutes(rig.model.geometry, passes + 1), simulatedGuesser(rig.model.config));
    return measure({ name: `${label}, simulated look-ahead`, promptIds: prompt(rig, 1), passes });
  });

const steadyDecode = (name: string, passes: number, setting: EngineSetting) => (rig: Rig) =>
  withDecoding(rig, setting, (measure) => measure({ name, promptIds: prompt(rig, 1), passes }));

export const SCENARIOS: Record<ScenarioName, (rig: Rig) => Promise<void>> = {
  decode: steadyDecode('no cache', 128, { options: UNAIDED }),
  'real-bytes': steadyDecode('real bytes at a third of the rate', 8, { options: UNAIDED, drives: 'real' }),
  'small-gpu': steadyDecode('24 GB of VRAM, int8 spine', 16, { options: { ...UNAIDED, vramGb: 24, spine: 'int8' } }),
  prefill: prefill([SHORT_PROMPT, LONG_PROMPT]),
  'long-prompt': prefill([LONG_PROMPT]),
  'long-context': longContext,
  drafts: narrowDrafts,
  replay: (rig) => replayed(rig, 'defaults, recorded routes', recorded(rig)),
  'synthetic-trace': (rig) =>
    replayed(rig, 'defaults, synthetic routes', {
      layers: fittedRoutes(rig.model.geometry, 513),
      promptRows: 1,
    }),
  packing: (rig) =>
    comparePacking((label, setting) => replayed(rig, `${label}, recorded routes`, recorded(rig), setting)),
  'look-ahead': lookAhead('defaults', 256, { options: {} }),
  'look-ahead-uncached': lookAhead('no cache', 32, { options: { cacheGb: 0 } }),
  'wide-drafts': wideDrafts,
  batch: batchDecode,
  'batch-drafts': draftedBatchDecode,
  scoring,
  'packing-uncached': (rig) => comparePacking((label, setting) => uncached(rig, label, setting)),
};
