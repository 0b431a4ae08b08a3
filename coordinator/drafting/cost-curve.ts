// What a pass costs by how many times its drafts multiply its rows, learnt from the passes that ran.
//
// log(seconds) is a level plus one slope for each doubling of the rows. A Kalman filter fits them, because the level
// drifts (the cache warms, the context grows) while only one width is seen at a time.
import { sum } from '../../support/units.js';

const DOUBLINGS = 8;
/** K3's consecutive rows need 1.66, 2.76 and 4.72 times one row's experts at 2, 4 and 8 rows: rows^0.74. */
const FIRST_SLOPE = 0.74;
/** Unrelated rows need about 450 of a layer's 896 experts at 64 rows, 740 at 256 and 820 at 512: rows / (rows + 62) of them. */
const ROWS_FOR_HALF_THE_EXPERTS = 62;
/** Once nearly every expert is read anyway, a row still costs its arithmetic. */
const LEAST_SLOPE = 0.05;
/** Standard deviations, in log space. The slopes are unknown together, and a little apart. */
const UNKNOWN = { level: 10, allSlopes: 0.2, slope: 0.12 };
const DRIFT_PER_PASS = { level: 0.03, slope: 0.005 };
const NOISE = 0.15;
/** The largest error that is believed, in standard deviations. A pass that stalled for some other reason must not bend the curve. */
const MAX_SURPRISE = 2.5;

const dot = (a: readonly number[], b: readonly number[]): number => sum(a.map((value, i) => value * b[i]));

const featuresOf = (growth: number): number[] => [
  1,
  ...Array.from(
    { length: DOUBLINGS },
    (_, doubling) => Math.LN2 * Math.max(0, Math.min(1, Math.log2(growth) - doubling)),
  ),
];

/** The slope to expect at that many rows, before any pass has been timed. */
const firstSlopeAt = (rows: number): number =>
  Math.max(LEAST_SLOPE, Math.min(FIRST_SLOPE, ROWS_FOR_HALF_THE_EXPERTS / (rows + ROWS_FOR_HALF_THE_EXPERTS)));

/** In plain passes. */
export interface RoundCost {
  readonly expected: number;
  /** A standard deviation on the cheap side, so that a width which has not been measured lately gets tried. */
  readonly optimistic: number;
}

export class CostCurve {
  /** The costs that were last worked out. Every sequence of a pass asks for the same ones. */
  private known?: { readonly step: number; readonly costs: readonly RoundCost[] };
  private mean: number[];
  private covariance = Array.from({ length: 1 + DOUBLINGS }).map((_, i, all) =>
    all.map((_, j) => {
      if (i === 0 || j === 0) return i === j ? UNKNOWN.level ** 2 : 0;
      return UNKNOWN.allSlopes ** 2 + (i === j ? UNKNOWN.slope ** 2 : 0);
    }),
  );

  /** `plainRows` is about how many rows its passes have without their drafts. */
  constructor(plainRows = 1) {
    this.mean = [
      0,
      ...Array.from({ length: DOUBLINGS }, (_, doubling) => firstSlopeAt(plainRows * 2 ** (doubling + 0.5))),
    ];
  }

  /** The time of a plain pass, which is one with no drafts. */
  get plainSeconds(): number {
    return Math.exp(this.mean[0]);
  }

  /** Notes a pass that had `growth` times the rows of a plain one. */
  record(growth: number, seconds: number): void {
    this.known = undefined;
    for (const [i, row] of this.covariance.entries()) row[i] += DRIFT_PER_PASS[i === 0 ? 'level' : 'slope'] ** 2;
    const features = featuresOf(growth);
    const spread = this.covariance.map((row) => dot(row, features));
    const variance = dot(spread, features) + NOISE ** 2;
    const limit = MAX_SURPRISE * Math.sqrt(variance);
    const surprise = Math.max(-limit, Math.min(limit, Math.log(seconds) - dot(this.mean, features)));
    this.mean = this.mean.map((value, i) => value + (spread[i] * surprise) / variance);
    this.covariance = this.covariance.map((row, i) =>
      row.map((value, j) => value - (spread[i] * spread[j]) / variance),
    );
  }

  /** The costs with 0 to at least `drafts` drafts, if each draft adds `step` times a plain pass's rows. */
  costs(drafts: number, step = 1): readonly RoundCost[] {
    if (this.known?.step !== step || this.known.costs.length <= drafts)
      this.known = { step, costs: this.computeCosts(drafts, step) };
    return this.known.costs;
  }

  private computeCosts(drafts: number, step: number): RoundCost[] {
    const logs: RoundCost[] = [];
    for (let width = 0; width <= drafts; width++) {
      const features = featuresOf(1 + width * step);
      const expected = dot(this.mean, features);
      const variance = dot(
        features,
        this.covariance.map((row) => dot(row, features)),
      );
      const optimistic = Math.max(logs.at(-1)?.optimistic ?? -Infinity, expected - Math.sqrt(variance));
      logs.push({ expected, optimistic });
    }
    return logs.map(({ expected, optimistic }) => ({
      expected: Math.exp(expected - logs[0].expected),
      optimistic: Math.exp(optimistic - logs[0].optimistic),
    }));
  }
}
