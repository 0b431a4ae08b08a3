// Picks the sampling fields out of flags or options that hold other things too.
import type { Sampling } from './types.js';

/** Its return type lists every field, so that a new one cannot be forgotten here. */
export function samplingOf(from: Sampling): { [Field in keyof Required<Sampling>]: Sampling[Field] } {
  const { temperature, topP, topK, minP, seed, presencePenalty, frequencyPenalty, repetitionPenalty, logitBias } = from;
  return { temperature, topP, topK, minP, seed, presencePenalty, frequencyPenalty, repetitionPenalty, logitBias };
}
