// The account of one kind of memory, from which the memory plan takes its claims.
import { UserError } from '../../support/errors.js';
import type { MemoryUse } from '../status.js';
import { formatBytes, sum } from '../../support/units.js';

/** The context, the read slots and the saved states take up to this share of whatever is added to a budget. */
const GROWING_SHARE = 0.2;
/** The size that a refusal suggests is shown to three digits, and must not be rounded down. */
const ROUNDING = 1.005;

export class Budget {
  readonly uses: MemoryUse[] = [];

  constructor(
    readonly tier: 'vram' | 'ram',
    readonly total: number,
    /** Where the total came from, such as "--ram-gb" or "free RAM". */
    private readonly origin: string,
  ) {}

  get left(): number {
    return this.total - sum(this.uses.map(({ bytes }) => bytes));
  }

  take(use: MemoryUse['use'], bytes: number): void {
    const index = this.uses.findIndex((earlier) => earlier.use === use);
    if (index >= 0) this.uses[index] = { ...this.uses[index], bytes: this.uses[index].bytes + bytes };
    else if (bytes > 0) this.uses.push({ tier: this.tier, use, bytes });
  }

  /** Throws unless `bytes` more would fit. */
  require(bytes: number): void {
    if (bytes <= this.left) return;
    const needed = formatBytes(ROUNDING * (this.total + (bytes - this.left) / (1 - GROWING_SHARE)));
    throw new UserError(
      `this model needs about ${needed} of ${this.tier.toUpperCase()} with these settings, but ${this.origin} ` +
        `allows ${formatBytes(this.total)}; give it more, or lower --context or --parallel`,
    );
  }
}
