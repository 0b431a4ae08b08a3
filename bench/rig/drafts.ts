// The rig's drafts. No drafter runs, and how many drafts hold is set beforehand, so their acceptance is simulated.
import { MAX_CHOSEN_WIDTH, type DraftSetup } from '../../coordinator/drafting/index.js';
import { MAX_DRAFTS } from '../../coordinator/drafting/wide-drafts.js';
import type { Sampling } from '../../coordinator/types.js';
import { recorded, UNAIDED, withDecoding } from './decoding.js';
import { simulatedGuesser } from './guesses.js';
import { prompt, useRoutes, type Rig } from './rig.js';
import { fittedRoutes } from './routes.js';

const ACCEPTANCE_LENGTHS = [2, 4, 8];
const DRAFTED_PASSES = 3;
const [FAVOURED_TOKEN, OTHER_TOKEN] = [1, 2];

/** Makes the model choose one token every time, so that a draft of it holds in the real verification. */
export const FAVOURING: Sampling = { logitBias: { [FAVOURED_TOKEN]: 100 } };

/** Of these `count` drafts, the first `holding` hold in a request that samples with FAVOURING. */
export const draftsOf = (count: number, holding: number): number[] =>
  Array.from({ length: count }, (_, at) => (at < holding ? FAVOURED_TOKEN : OTHER_TOKEN));

export function fixedDrafters(maxWidth: number, drafts: () => number[], widens = false): DraftSetup {
  const ignore = (): void => undefined;
  const drafting = {
    propose: (_: unknown, limit: number) => Promise.resolve(drafts().slice(0, limit)),
    report: ignore,
    reportCost: ignore,
    forget: ignore,
  };
  const needs = { bytes: 0, drafterCacheWidths: [], maxWidth };
  const drafters: DraftSetup = { needs, widens, withLess: () => drafters, start: () => Promise.resolve(drafting) };
  return drafters;
}

/** Times passes of 2, 4 and 8 rows on recorded routes, and counts each as if it had yielded that many tokens. */
export async function narrowDrafts(rig: Rig): Promise<void> {
  const { layers } = recorded(rig);
  let width = 0;
  const drafters = fixedDrafters(Math.max(...ACCEPTANCE_LENGTHS) - 1, () => prompt(rig, width));
  await withDecoding(rig, { options: UNAIDED, drafters }, async (measure) => {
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

/** Times passes of the most drafts that the engine takes, which all hold and are replayed from their journals. */
export function wideDrafts(rig: Rig): Promise<void> {
  const rows = MAX_DRAFTS + 1;
  const drafters = fixedDrafters(MAX_CHOSEN_WIDTH.few, () => draftsOf(MAX_DRAFTS, MAX_DRAFTS), true);
  return withDecoding(rig, { options: {}, drafters }, (measure) => {
    const { geometry, config } = rig.model;
    useRoutes(rig, fittedRoutes(geometry, 1 + DRAFTED_PASSES * rows), simulatedGuesser(config));
    return measure({
      name: `${MAX_DRAFTS} drafts that all hold`,
      promptIds: prompt(rig, 1),
      sampling: FAVOURING,
      passes: DRAFTED_PASSES,
      tokensEach: rows,
      simulatesAcceptance: true,
    });
  });
}
