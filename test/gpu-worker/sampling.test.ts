import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Penalties } from '../../gpu-worker/sampling/penalties.js';
import { choose, GREEDY } from '../../gpu-worker/sampling/sample.js';
import { Sampler } from '../../gpu-worker/sampling/sampler.js';
import { ThinkingBudget } from '../../gpu-worker/sampling/thinking-budget.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { K3_MINI } from '../helpers/product.js';

const LOGITS = Float32Array.from([0.1, 0.5, 0.25, 0.15], Math.log);

function frequencies(rule) {
  const counts = [0, 0, 0, 0];
  for (let position = 0; position < 4000; position++)
    counts[choose(LOGITS, { ...GREEDY, ...rule }, position).id] += 1 / 4000;
  return counts;
}

test.each([
  [{ temperature: 1 }, [0.1, 0.5, 0.25, 0.15]],
  [{ temperature: 0.5 }, [0.029, 0.725, 0.181, 0.065]],
  [{ temperature: 1, topP: 0.7 }, [0, 2 / 3, 1 / 3, 0]],
  [{ temperature: 2, topP: 0 }, [0, 1, 0, 0]],
  [{ temperature: 1, topK: 3 }, [0, 5 / 9, 2.5 / 9, 1.5 / 9]],
  [{ temperature: 1, topK: 99 }, [0.1, 0.5, 0.25, 0.15]],
  [{ temperature: 1, minP: 0.4 }, [0, 2 / 3, 1 / 3, 0]],
  [{ temperature: 1, topK: 2, topP: 0.6 }, [0, 1, 0, 0]],
  [{ temperature: 1e-30 }, [0, 1, 0, 0]],
])('%j samples its distribution', (rule, expected) => {
  for (const [id, share] of frequencies(rule).entries())
    expect(Math.abs(share - expected[id])).toBeLessThan(expected[id] ? 0.025 : 1e-9);
});

test('the top tokens are those of a full sort, the lower id first on a tie', () => {
  const holds = (values, count) => {
    const ranked = [...values.keys()].sort((a, b) => values[b] - values[a] || a - b);
    const { id, logprobs } = choose(Float32Array.from(values), { ...GREEDY, logprobs: count }, 0);
    expect([id, logprobs.topIds]).toEqual([ranked[0], ranked.slice(0, count)]);
    expect(logprobs.logprob).toBeCloseTo(
      values[id] - Math.log(values.reduce((total, value) => total + Math.exp(value), 0)),
      9,
    );
  };
  fc.assert(
    fc.property(fc.array(fc.integer({ min: -9, max: 9 }), { minLength: 1, maxLength: 60 }), fc.nat(70), holds),
    { seed: 1 },
  );
});

test.each([NaN, Infinity, -Infinity])('a logit of %s gives no token', (value) => {
  expect(choose(Float32Array.of(1, value, 2), GREEDY, 0)).toBeUndefined();
});

test('penalties and the bias shift the logits as OpenAI and Transformers define them', () => {
  const settings = { presencePenalty: 0.5, frequencyPenalty: 0.25, repetitionPenalty: 2, logitBias: { 4: -3 } };
  const penalties = Penalties.of(settings, [0, 1, 1, 2]);
  for (const id of [2, 3, 3, 5]) penalties.count(id, 1);
  penalties.count(5, -1);
  const logits = Float32Array.of(4, -4, 4, 4, 4, 4);
  penalties.apply(logits);
  expect([...logits]).toEqual([2, -8, 1.25, 1, 1, 4]);
  expect(Penalties.of({ repetitionPenalty: 1, presencePenalty: 0, logitBias: {} }, [1])).toBeUndefined();
});

const tokenizer = Tokenizer.open(K3_MINI);
const CLOSING = tokenizer.encode('<|close|>think<|sep|><|open|>response<|sep|>', true);

function samplerWith(budget) {
  const penalties = Penalties.of({ frequencyPenalty: 1, repetitionPenalty: 1.5 }, [1, 2]);
  return new Sampler({ ...GREEDY, temperature: 1, topK: 6 }, 2, {
    penalties,
    budget: new ThinkingBudget(budget, tokenizer),
  });
}

test('tokens that were rolled back leave no trace in a sampler', () => {
  const logits = new Float32Array(tokenizer.size).fill(3, 0, 8);
  const holds = (detours, budget) => {
    const [straight, wandering] = [samplerWith(budget), samplerWith(budget)];
    for (const detour of detours) {
      for (const id of detour) wandering.accept(id);
      wandering.rollBack(detour.length);
      wandering.constrainDrafts(detour, 9);
      expect(wandering.verify([logits], [])).toEqual(straight.verify([logits], []));
    }
  };
  const detour = fc.array(fc.constantFrom(0, 1, 2, 3, 4, ...CLOSING), { maxLength: 5 });
  fc.assert(fc.property(fc.array(detour, { maxLength: 14 }), fc.nat(8), holds), { seed: 1, numRuns: 30 });
});

test('a thinking budget replaces the drafts past it, unless the thought has ended by then', () => {
  expect(samplerWith(2).constrainDrafts([5, 6, 7, 8], 63)).toEqual([5, 6, ...CLOSING]);
  expect(samplerWith(2).constrainDrafts([5, 6, ...CLOSING, 9], 63)).toEqual([5, 6, ...CLOSING, 9]);
  expect(samplerWith(2).constrainDrafts([5, 6, 7], 3)).toEqual([5, 6, CLOSING[0]]);
  expect(samplerWith(2).constrainDrafts([5, CLOSING[0], 7, 8], 63)).toEqual([5, CLOSING[0], 7, 8]);
});
