// Chooses a token from one row of logits.
import { createHash } from 'node:crypto';

export interface ChoiceRule {
  /** 0 is greedy. */
  readonly temperature: number;
  readonly topP: number;
  /** Only this many of the likeliest tokens are drawn from. 0 or absent is all. */
  readonly topK?: number;
  /** Only tokens at least this likely, as a share of the likeliest, are drawn from. */
  readonly minP?: number;
  readonly seed: number;
  /** How many of the likeliest tokens to report, if log-probabilities are wanted at all. */
  readonly logprobs?: number;
}

export const GREEDY: ChoiceRule = { temperature: 0, topP: 1, seed: 0 };

export interface TokenLogprobs {
  /** The chosen token's log-probability as K3 gave it, before any sampling setting or mask. */
  readonly logprob: number;
  readonly topIds: readonly number[];
  readonly topLogprobs: readonly number[];
}

export interface SampledToken {
  readonly id: number;
  readonly logprobs?: TokenLogprobs;
}

/** The lowest id with the highest logit, and whether every logit is finite. */
function argmax(logits: Float32Array): [id: number, areFinite: boolean] {
  let best = 0;
  let total = 0;
  for (let id = 0; id < logits.length; id++) {
    total += logits[id];
    if (logits[id] > logits[best]) best = id;
  }
  return [best, Number.isFinite(total)];
}

/** A draw depends only on the seed and the position, so batching and drafts cannot change it. */
function uniform(seed: number, position: number): number {
  return createHash('sha256').update(`${seed}/${position}`).digest().readUIntBE(0, 6) / 2 ** 48;
}

function exponentials(logits: Float32Array, peak: number, temperature: number): [Float64Array, total: number] {
  const weights = new Float64Array(logits.length);
  let total = 0;
  for (let id = 0; id < logits.length; id++) total += weights[id] = Math.exp((logits[id] - peak) / temperature);
  return [weights, total];
}

/** The ids whose value is at least `least`, best first. Filtering first spares a sort of the whole vocabulary. */
function rankAtLeast(values: Float32Array | Float64Array, least: number): number[] {
  const ids: number[] = [];
  for (let id = 0; id < values.length; id++) if (values[id] >= least) ids.push(id);
  return ids.sort((a, b) => values[b] - values[a] || a - b);
}

/** The fewest of the likeliest tokens that weigh `topP` of the total, and their weight. */
function nucleus(weights: Float64Array, total: number, topP: number): [number[], total: number] {
  // All tokens lighter than this weigh less together than the share that is cut.
  const ids = rankAtLeast(weights, ((1 - topP) * total) / (2 * weights.length));
  let kept = 0;
  let count = 0;
  do kept += weights[ids[count++]];
  while (count < ids.length && kept < topP * total);
  return [ids.slice(0, count), kept];
}

/** The `count` highest of `values` that are at least `least`, best first. */
function topIds(values: Float32Array | Float64Array, count: number, least = -Infinity): number[] {
  if (count === 0) return [];
  // The lowest of `count` stripes' maxima cannot exceed the count-th best value.
  const maxima = new Float64Array(Math.min(count, values.length)).fill(-Infinity);
  for (let id = 0; id < values.length; id++) maxima[id % count] = Math.max(maxima[id % count], values[id]);
  return rankAtLeast(values, Math.max(least, maxima.sort()[0])).slice(0, count);
}

/** The weights with those that top-k and min-p leave out set to zero. The likeliest token weighs 1. */
function truncated(weights: Float64Array, { topK, minP = 0 }: ChoiceRule): [Float64Array, total: number] {
  const kept = new Float64Array(weights.length);
  let total = 0;
  for (const id of topK ? topIds(weights, topK, Math.max(minP, Number.MIN_VALUE)) : weights.keys())
    if (weights[id] >= minP) total += kept[id] = weights[id];
  return [kept, total];
}

function sample(logits: Float32Array, best: number, rule: ChoiceRule, position: number): number {
  const all = exponentials(logits, logits[best], rule.temperature);
  const [weights, total] = rule.topK || rule.minP ? truncated(all[0], rule) : all;
  const [ids, kept] = rule.topP < 1 ? nucleus(weights, total, rule.topP) : [weights.keys(), total];
  let remaining = uniform(rule.seed, position) * kept;
  for (const id of ids) if ((remaining -= weights[id]) < 0) return id;
  return best;
}

/**
 * Chooses by `adjusted`, which is `logits` after any penalties and masks, and reports from `logits`. `position` is where
 * the chosen token will stand. Undefined if `logits` are not finite.
 */
export function choose(
  logits: Float32Array,
  rule: ChoiceRule,
  position: number,
  adjusted = logits,
): SampledToken | undefined {
  const [best, areFinite] = argmax(logits);
  if (!areFinite) return undefined;
  const favourite = adjusted === logits ? best : argmax(adjusted)[0];
  const id = rule.temperature > 0 ? sample(adjusted, favourite, rule, position) : favourite;
  if (rule.logprobs === undefined) return { id };

  const logTotal = Math.log(exponentials(logits, logits[best], 1)[1]);
  const logprobOf = (token: number): number => logits[token] - logits[best] - logTotal;
  const top = topIds(logits, rule.logprobs);
  return { id, logprobs: { logprob: logprobOf(id), topIds: top, topLogprobs: top.map(logprobOf) } };
}
