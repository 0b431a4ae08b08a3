import { expect, test } from '@jest/globals';
import { roundsOf } from '../../../gpu-worker/models/k3/attention-rounds.js';

/** Each letter is a run of the sequence of that name. */
function roundsFor(letters) {
  const runs = [...letters].map((state, row) => ({ segment: { state }, row }));
  return roundsOf(runs).map((round) => round.map(({ segment, row }) => segment.state + row).join(' '));
}

test('there are only as many rounds as one sequence has runs, and its runs keep their order', () => {
  expect(roundsFor('abcd')).toEqual(['a0 b1 c2 d3']);
  expect(roundsFor('aabbcc')).toEqual(['a0 b2 c4', 'a1 b3 c5']);
  expect(roundsFor('abbbcdd')).toEqual(['a0 b1 c4 d5', 'b2 d6', 'b3']);
});
