// Measures tokens a second over whole passes. A fixed window would hold now one token and now none on a slow rig.
import type { EngineStatus } from '../coordinator/status.js';
import { sum } from '../support/units.js';
import type { ObservedEngine } from './observed-engine.js';

// The figure covers this long, but never fewer passes than this.
const WINDOW_SECONDS = 10;
const MIN_PASSES = 8;

const promptTokens = ({ counters }: EngineStatus): number => counters.prefilledTokens + counters.cachedTokens;
const isDecoding = ({ activeSequences, prefill }: EngineStatus): boolean => activeSequences > 0 && !prefill;

/** Returns a reader of the speed, which an idle engine keeps. `clock` gives seconds. */
export function watchDecodeSpeed(engine: ObservedEngine, clock: () => number): () => number {
  const passes: { tokens: number; seconds: number }[] = [];
  let seconds = 0;
  let lastLayer = Infinity;
  let start: { time: number; status: EngineStatus } | undefined;

  engine.events.on('layer', ({ layer }) => {
    const isNewPass = layer <= lastLayer;
    lastLayer = layer;
    if (!isNewPass) return;
    const [before, now] = [start, { time: clock(), status: engine.status() }];
    start = now;
    // A new prompt between two passes means a prefill, and perhaps idle time before it.
    if (!before || before.status.prefill || now.status.prefill) return;
    if (promptTokens(before.status) !== promptTokens(now.status)) return;
    const tokens = now.status.counters.generatedTokens - before.status.counters.generatedTokens;
    passes.push({ tokens, seconds: now.time - before.time });
    seconds += now.time - before.time;
    while (passes.length > MIN_PASSES && seconds > WINDOW_SECONDS) seconds -= passes.shift()?.seconds ?? 0;
  });

  return () => {
    if (!start || seconds === 0) return 0;
    // A pass that is long overdue counts already, so that a stall shows.
    const overdue = isDecoding(engine.status()) ? clock() - start.time - (2 * seconds) / passes.length : 0;
    return sum(passes.map(({ tokens }) => tokens)) / (seconds + Math.max(0, overdue));
  };
}
