// How one drafter has done lately on one sequence. Calibration is shared by all sequences and changes slowly, so on its
// own it would go on paying for wide rounds long after a text had stopped repeating.

/** The odds, before any miss, that a drafter is of no use on this stretch of text. */
const FIRST_DOUBT = 0.02;

export class RecentForm {
  /** Whether the latest draft that was compared with K3's token came true. */
  isProven = false;
  private doubt = FIRST_DOUBT;

  /** The chance that calibration still holds here. */
  get trust(): number {
    return (1 + FIRST_DOUBT) / (1 + this.doubt);
  }

  /** `chance` is what calibration gave the draft. Every proposal ends in a miss, so only a miss at its start raises doubt. */
  record(chance: number, wasRight: boolean, isFirst: boolean): void {
    this.isProven = wasRight;
    if (wasRight) this.doubt = FIRST_DOUBT;
    else if (isFirst) this.doubt /= 1 - chance;
  }
}
