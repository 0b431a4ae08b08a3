// The progress of a request that scores its prompt. The prompt may be many documents laid end to end. They take turns
// in one sequence's state, which is cleared where each begins, so a pass is full however short they are.
import type { ScoringOrder } from '../../gpu-worker/models/k3/rows.js';
import type { TokenLogprobs } from '../../gpu-worker/sampling/sample.js';
import type { ScoringRequest } from '../types.js';

export class Scoring {
  /** The length of the longest document, which is all that the state ever holds. */
  readonly longest: number;
  private readonly ends: readonly number[];
  /** How many documents have been reported. */
  private reported = 0;
  /** The scores so far of the first document that has not been. */
  private scores: TokenLogprobs[] = [];

  constructor(
    private readonly request: ScoringRequest,
    private readonly promptIds: readonly number[],
  ) {
    this.ends = request.documentEnds ?? [promptIds.length];
    this.longest = this.ends.reduce((most, end, index) => Math.max(most, end - this.startOf(index)), 0);
  }

  /** Forgets what was done of the current document, since its state is lost. Returns where to go on from. */
  restart(): number {
    this.scores = [];
    return this.startOf(Math.min(this.reported, this.ends.length - 1));
  }

  /** What to score in the `rows` rows from position `from` on. Undefined once every document has been reported. */
  orderFor(from: number, rows: number): ScoringOrder | undefined {
    if (this.reported === this.ends.length) return undefined;
    const documentStarts: number[] = [];
    for (let index = this.reported; index < this.ends.length && this.startOf(index) < from + rows; index++)
      if (this.startOf(index) >= from) documentStarts.push(this.startOf(index) - from);
    // A document's last row has nothing to predict. It is scored against any id, and that score is dropped.
    const targets = Array.from({ length: rows }, (_, row) => this.promptIds.at(from + row + 1) ?? 0);
    return { documentStarts, targets, top: this.request.top };
  }

  /** Takes the scores of the next rows, and reports each document that they complete. */
  take(scores: readonly TokenLogprobs[]): void {
    for (const score of scores) {
      const { reported, ends } = this;
      if (reported === ends.length) return;
      if (this.startOf(reported) + this.scores.length + 1 < ends[reported]) {
        this.scores.push(score);
      } else {
        this.reported++;
        this.request.onScores(this.scores.splice(0));
      }
    }
  }

  private startOf(document: number): number {
    return document === 0 ? 0 : this.ends[document - 1];
  }
}
