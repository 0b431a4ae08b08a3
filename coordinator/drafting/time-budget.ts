// The time that a drafting model may spend on proposals: what it saves is added, and what it takes is subtracted.
// Amounts are in plain passes, which are passes with no drafts.

/** What a drafter may lose in a bad stretch before it has to rest. */
const MAX_BALANCE = 2;
/** Enough for a quick drafter to show what it is worth. */
const FIRST_BALANCE = 0.3;
/** The first proposals are not charged: they run cold code, and the very first comes before any pass has been timed. */
const FREE_PROPOSALS = 2;

export class DraftTimeBudget {
  private balance = FIRST_BALANCE;
  private proposals = 0;
  private usualCost = Infinity;

  get hasTimeLeft(): boolean {
    return this.balance >= 0;
  }

  earn(passes: number): void {
    this.balance = Math.min(MAX_BALANCE, this.balance + passes);
  }

  /** One slow proposal, such as the first of a prompt, is charged as only somewhat slow. */
  pay(passes: number): void {
    const cost = Math.min(passes, 3 * this.usualCost);
    this.usualCost = Number.isFinite(this.usualCost) ? (this.usualCost + cost) / 2 : cost;
    if (++this.proposals > FREE_PROPOSALS) this.balance -= cost;
  }
}
