// The size of each kind of memory that the engine may use, and the account of what the plan has taken from it.
import { UserError } from '../../support/errors.js';
import type { MemoryUse } from '../status.js';
import { formatBytes, sum } from '../../support/units.js';
import { devicesOf, type DeviceFacts, type PlanInput } from './plan-input.js';

/** The slab slots for reads and the saved states take up to this share of whatever is added to a budget. */
const GROWING_SHARE = 0.2;
/** The size that a refusal suggests is shown to three digits, and must not be rounded down. */
const ROUNDING = 1.005;
const SHARE_OF_FREE_RAM = 0.9;
/** Near the end of its recommended working set, macOS starts to page the GPU's buffers out. */
const SHARE_OF_WORKING_SET = 0.95;
const GB = 1e9;

/** `value` rounded down, and kept from `least` to `most`. */
export const wholeWithin = (value: number, least: number, most: number): number =>
  Math.min(most, Math.max(least, Math.floor(value)));

export class Budget {
  readonly uses: MemoryUse[] = [];

  constructor(
    readonly tier: 'vram' | 'ram',
    readonly total: number,
    /** Where the total came from, such as "--ram-gb" or "free RAM". */
    private readonly origin: string,
    /** Whose VRAM it is, where there are several devices. */
    readonly device?: { readonly index: number; readonly name: string },
  ) {}

  get left(): number {
    return this.total - sum(this.uses.map(({ bytes }) => bytes));
  }

  take(use: MemoryUse['use'], bytes: number): void {
    const index = this.uses.findIndex((earlier) => earlier.use === use);
    if (index >= 0) this.uses[index] = { ...this.uses[index], bytes: this.uses[index].bytes + bytes };
    else if (bytes > 0)
      this.uses.push({ tier: this.tier, ...(this.device && { device: this.device.index }), use, bytes });
  }

  /** Throws unless `bytes` more would fit. */
  require(bytes: number): void {
    if (bytes <= this.left) return;
    const needed = formatBytes(ROUNDING * (this.total + (bytes - this.left) / (1 - GROWING_SHARE)));
    const memory = this.tier.toUpperCase() + (this.device ? ` on ${this.device.name}` : '');
    throw new UserError(
      `this model needs about ${needed} of ${memory} with these settings, but ${this.origin} ` +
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

const hasOwnMemory = ({ sharesHostMemory, integrated }: DeviceFacts): boolean => !sharesHostMemory && !integrated;

const deviceName = ({ card }: DeviceFacts, index: number): string => `device ${index}${card ? ` (${card})` : ''}`;

function vramBudget(devices: readonly DeviceFacts[], index: number, vramGb = Infinity): Budget {
  const device = devices[index];
  const sameCard = devices.filter(({ card }, other) => other === index || (card !== undefined && card === device.card));
  const free = Math.min(...sameCard.map(({ freeBytes }) => freeBytes)) / sameCard.length;
  const whose = devices.length > 1 ? { index, name: deviceName(device, index) } : undefined;
  if (vramGb * GB < free) return new Budget('vram', vramGb * GB, '--vram-gb', whose);
  return new Budget('vram', free, sameCard.length > 1 ? 'its part of the free memory' : 'free memory', whose);
}

export interface Budgets {
  readonly ram: Budget;
  /** By device, the memory that it computes in. That is `ram` itself unless the device has memory of its own. */
  readonly compute: readonly Budget[];
}

export function openBudgets(input: PlanInput): Budgets {
  const [ram, devices] = [ramBudget(input), devicesOf(input)];
  const inHost = devices.findIndex((device) => !hasOwnMemory(device));
  if (inHost < 0) return { ram, compute: devices.map((_, index) => vramBudget(devices, index, input.options.vramGb)) };
  if (devices.length === 1) return { ram, compute: [ram] };
  throw new UserError(
    `several devices must each have memory of their own, but ${deviceName(devices[inHost], inHost)} uses the host’s; ` +
      'name only one with --device',
  );
}
