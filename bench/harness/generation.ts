// Times one generation.
import type { GenerationRequest } from '../../coordinator/types.js';
import { timeTrial, type LoadedEngine, type TrialResult } from './phases.js';
import type { Phase } from './record.js';

/** After `maxTokens` the request is cancelled, so its last pass is like any other. */
export function timeGeneration(
  loaded: LoadedEngine,
  request: GenerationRequest,
  maxTokens = Infinity,
): Promise<TrialResult> {
  return timeTrial(loaded, request.promptIds, async (endPhase) => {
    const generation = loaded.engine.generate(request);
    const { stats } = generation;
    const ids: number[] = [];
    let prefill: Phase | undefined;
    for await (const { id } of generation) {
      prefill ??= endPhase(stats.prefillSeconds, request.promptIds.length - stats.cachedTokens, stats.passes);
      if (ids.push(id) === maxTokens) break;
    }
    if (!prefill) throw new Error('the engine gave no token');
    return { ids, prefill, decode: endPhase(stats.decodeSeconds, ids.length - 1, stats.passes) };
  });
}
