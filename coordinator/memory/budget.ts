// The size of each kind of memory that the engine may use, and the account of what the plan has taken from it.
import { UserError } from '../../support/errors.js';
import type { MemoryUse } from '../status.js';
import { formatBytes, sum } from '../../support/units.js';
import type { DeviceFacts, PlanInput } from './plan-input.js';

/** The slab slots for reads and the saved states take up to this share of whatever is added to a budget. */
const GROWING_SHARE = 0.2;
/** The size that a refusal suggests is shown to three digits, and must not be rounded down. */
const ROUNDING = 1.005;
const SHARE_OF_FREE_RAM = 0.9;
/** Near the end of its recommended working set, macOS starts to page the GPU's buffers out. */
const SHARE_OF_WORKING_SET = 0.95;
const GB = 1e9;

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

/** The most that a GPU which works in host memory should be given, or Infinity for any other device. */
export const workingSetLimit = ({ sharesHostMemory, freeBytes }: DeviceFacts): number =>
  sharesHostMemory && freeBytes > 0 ? SHARE_OF_WORKING_SET * freeBytes : Infinity;

function ramBudget({ device, host, options }: PlanInput): Budget {
  if (options.ramGb !== undefined) return new Budget('ram', options.ramGb * GB, '--ram-gb');
  const [free, workingSet] = [SHARE_OF_FREE_RAM * host.available, workingSetLimit(device)];
  if (workingSet < free) return new Budget('ram', workingSet, 'the GPU’s working set');
  return new Budget('ram', free, host.limitedByCgroup ? 'the container’s limit' : 'free memory');
}

function vramBudget({ device, options }: PlanInput): Budget {
  const asked = (options.vramGb ?? Infinity) * GB;
  return new Budget('vram', Math.min(asked, device.freeBytes), asked < device.freeBytes ? '--vram-gb' : 'free memory');
}

export interface Budgets {
  readonly ram: Budget;
  /** The memory that the device computes in. It is `ram` itself unless the device has memory of its own. */
  readonly compute: Budget;
}

export function openBudgets(input: PlanInput): Budgets {
  const ram = ramBudget(input);
  const { sharesHostMemory, integrated } = input.device;
  return { ram, compute: sharesHostMemory || integrated ? ram : vramBudget(input) };
}
