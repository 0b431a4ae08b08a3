// Simulated look-ahead for replayed routes: guesses that are right as often as those published for the full model.
import type { K3Config } from '../../model/types.js';
import { randomNumbers } from '../../placement/simulator/workload.js';

/** How often the guess of a rank is right, as sqliteai/waste measured it. Ranks between these are interpolated. */
const PRECISION_BY_RANK = [
  [1, 0.92],
  [4, 0.8],
  [10, 0.53],
  [16, 0.28],
];
/** Layers that start a residual block have a recall of 10 to 30%, where the others have 60%. */
const BLOCK_START_FACTOR = 1 / 3;

/** Guesses, best first, at row `row` of one layer's `rows`. */
export type Guesser = (layer: number, rows: readonly (readonly number[])[], row: number) => number[];

function precisionAt(rank: number): number {
  const upper = PRECISION_BY_RANK.findIndex(([known], at) => at > 0 && known >= rank);
  if (upper < 0) return 0;
  const [[from, high], [to, low]] = PRECISION_BY_RANK.slice(upper - 1);
  return high + ((low - high) * (rank - from)) / (to - from);
}

/** A wrong guess is an expert that some other row chose, so it is as plausible as a real one, and may be cached. */
export function simulatedGuesser({ blockSize, moe }: K3Config, seed = 1): Guesser {
  const random = randomNumbers(seed);
  const pick = <Item>(items: readonly Item[]): Item => items[Math.floor(random() * items.length)];
  return (layer, rows, row) => {
    const [truth, guesses]: [readonly number[], number[]] = [rows[row], []];
    const factor = layer % blockSize === 0 ? BLOCK_START_FACTOR : 1;
    while (guesses.length < truth.length) {
      const isRight = random() < factor * precisionAt(guesses.length + 1);
      let guess = isRight ? pick(truth.filter((expert) => !guesses.includes(expert))) : pick(pick(rows));
      while (!isRight && (truth.includes(guess) || guesses.includes(guess))) guess = Math.floor(random() * moe.experts);
      guesses.push(guess);
    }
    return guesses;
  };
}
