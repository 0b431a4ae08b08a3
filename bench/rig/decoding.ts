// Measures one request at a time on the rig.
import type { EngineOptions, Sampling } from '../../coordinator/types.js';
import { parseConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { UserError } from '../../support/errors.js';
import { timeGeneration } from '../harness/generation.js';
import { realConfigJson } from '../synth/config.js';
import { FULL_SHAPE } from './model.js';
import type { EngineSetting, Rig } from './rig.js';
import { recordedRoutes, type RecordedRoutes } from './routes.js';

export const UNAIDED: EngineOptions = { cacheGb: 0, prefetch: false };

interface Decoding {
  readonly name: string;
  readonly promptIds: readonly number[];
  readonly sampling?: Sampling;
  /** Passes to time after the first token. */
  readonly passes: number;
  /** The tokens that each of them gives, if that is more than one. */
  readonly tokensEach?: number;
  /** Whether every row of those passes is counted as a simulated token. */
  readonly simulatesAcceptance?: boolean;
}

/** As `rig.withEngine`, but each measurement is one generation. */
export function withDecoding(
  rig: Rig,
  setting: EngineSetting,
  use: (measure: (what: Decoding) => Promise<void>) => Promise<void>,
): Promise<void> {
  return rig.withEngine(setting, (measure) =>
    use(({ name, promptIds, sampling, passes, tokensEach = 1, simulatesAcceptance }) =>
      measure(name, async (loaded) => {
        // With no limit of its own, the last pass is drafted like the others.
        const request = { ...sampling, promptIds, signal: rig.signal };
        const timed = await timeGeneration(loaded, request, 1 + tokensEach * Math.min(passes, rig.maxTokens));
        const { decode } = timed.trial;
        if (simulatesAcceptance) decode.simulated_tokens = (decode.passes ?? 0) + (decode.drafts ?? 0);
        return timed;
      }),
    ),
  );
}

export function recorded({ trace }: Rig): RecordedRoutes {
  if (trace === undefined)
    throw new UserError('this scenario replays a router trace of Kimi K3; give one with --replay');
  return recordedRoutes(trace, expertGeometry(parseConfig(realConfigJson(FULL_SHAPE))));
}
