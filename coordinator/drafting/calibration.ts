// Turns a drafter's confidence into the acceptance that was measured at about that confidence.

/** How many observations the drafter's own estimate is worth. */
const PRIOR_WEIGHT = 3;
/** A bin remembers about its last fifty drafts, so that it follows the text. */
const MEMORY = 0.98;

/** The bins are equal steps in log-odds, from 5% to 99.3%. */
const binOf = (confidence: number): number =>
  Math.round(Math.max(-3, Math.min(5, Math.log(confidence / (1 - confidence)))));

export class Calibration {
  private readonly bins = new Map<number, { scored: number; hits: number }>();
  /** Over all bins: the drafts that came true, and how many the drafter expected to. */
  private readonly overall = { hits: 0, expected: 0 };

  /** `firstTrust` is the share of its confidence that a drafter is believed before any of its drafts is scored. */
  constructor(private readonly firstTrust = 1) {}

  record(confidence: number, wasRight: boolean): void {
    this.overall.hits = MEMORY * this.overall.hits + Number(wasRight);
    this.overall.expected = MEMORY * this.overall.expected + confidence;
    const { scored, hits } = this.countsAt(confidence);
    this.bins.set(binOf(confidence), { scored: MEMORY * scored + 1, hits: MEMORY * hits + Number(wasRight) });
  }

  /** The chance that a draft is accepted if those before it are. */
  chance(confidence: number): number {
    const { scored, hits } = this.countsAt(confidence);
    const earned = Math.min(1, this.overall.hits / (this.overall.expected + PRIOR_WEIGHT));
    const trust = this.firstTrust + (1 - this.firstTrust) * earned;
    return (hits + PRIOR_WEIGHT * trust * confidence) / (scored + PRIOR_WEIGHT);
  }

  private countsAt(confidence: number): { scored: number; hits: number } {
    return this.bins.get(binOf(confidence)) ?? { scored: 0, hits: 0 };
  }
}
