// Counts the tokens of a request's `prediction` that appear in an answer. It goes by the two texts and not by the drafts
// that were verified, so the figure is the same whatever the drafter, the load and the memo did.

const EDGE = -1;

/** Each pair of neighbours, with the text's two edges counting as tokens. */
const pairsOf = (ids: ArrayLike<number>): number[] =>
  Array.from({ length: ids.length + 1 }, (_, at) => (ids[at - 1] ?? EDGE) * 2 ** 26 + (ids[at] ?? EDGE));

/** A token appears if the answer has it beside one of its neighbours. Each of the answer's pairs serves once. */
export function acceptedTokens(prediction: ArrayLike<number>, answer: ArrayLike<number>): number {
  const unused = new Map<number, number>();
  for (const pair of pairsOf(answer)) unused.set(pair, (unused.get(pair) ?? 0) + 1);
  const isFound = pairsOf(prediction).map((pair) => {
    const left = unused.get(pair) ?? 0;
    if (left > 0) unused.set(pair, left - 1);
    return left > 0;
  });
  return Math.min(answer.length, isFound.slice(1).filter((after, at) => after || isFound[at]).length);
}
