import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { choose } from '../../gpu-worker/sampling/sample.js';

const GREEDY = { temperature: 0, topP: 1, seed: 0 };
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
