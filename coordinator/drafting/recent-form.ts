// How one drafter has done lately on one sequence. Calibration is shared by all sequences and changes slowly, so on its
// own it would go on paying for wide rounds long after a text had stopped repeating.

/** The odds, before any miss, that a drafter is of no use on this stretch of text. */
const FIRST_DOUBT = 0.02;
/** Below this, waiting is the better bet: unverified drafts are scored for free, and one that is right ends the doubt. */
const LEAST_TRUST = 0.75;

export class RecentForm {
  /** Whether the latest draft that was compared with K3's token came true. */
  isProven = false;
  private doubt = FIRST_DOUBT;

  /** The chance that calibration still holds here, or 0 once that is too much in doubt. */
  get trust(): number {
    const chance = (1 + FIRST_DOUBT) / (1 + this.doubt);
    return chance < LEAST_TRUST ? 0 : chance;
  }

  /** `chance` is what calibration gave the draft. Every proposal ends in a miss, so only a miss at its start raises doubt. */
  record(chance: number, wasRight: boolean, isFirst: boolean): void {
    this.isProven = wasRight;
    if (wasRight) this.doubt = FIRST_DOUBT;
    else if (isFirst) this.doubt /= 1 - chance;
  }
}
