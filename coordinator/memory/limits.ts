// The limits on contexts and passes that the devices' rooms allow. Every device has every row and position, so the
// tightest one decides.
import { sum } from '../../support/units.js';
import { affordableContext, largestFitting, type Demand } from './demand.js';

/** A context that memory limits is a multiple of this. */
const CONTEXT_STEP = 1024;

export interface Limits {
  /** The most positions of one sequence. */
  readonly context: number;
  /** The most positions of all open sequences together. */
  readonly contextPool: number;
  /** The widest pass that fits beside a full pool. One sweep of the experts serves that many prompt tokens. */
  readonly passRows: number;
}

export interface Capacity {
  readonly demand: Demand;
  /** The most that sequences and a pass can be given, by emptying the device's cache and evicting its layers. */
  readonly reclaimableBytes: number;
  readonly budget: { readonly total: number };
}

/** The widest pass that fits on every device, when `taken` gives what its sequences take. */
export const widestPass = (
  devices: readonly Capacity[],
  contextPool: number,
  taken: (demand: Demand) => number,
): number =>
  Math.min(
    ...devices.map(({ demand, reclaimableBytes }) => demand.widestPass(reclaimableBytes - taken(demand), contextPool)),
  );

export function limitsWithin(devices: readonly Capacity[]): Limits {
  const { parallel, leastContext, mostContext, leastPool } = devices[0].demand;
  const fits = (pool: number, context: number): boolean =>
    devices.every(
      ({ demand, reclaimableBytes, budget }) =>
        demand.ofPool(Math.max(pool, leastPool), context) <= reclaimableBytes - demand.passReserve(budget.total),
    );
  const affordable = affordableContext(
    sum(devices.map(({ budget }) => budget.total)),
    sum(devices.map(({ demand }) => demand.sizes.positionBytes)),
  );
  const longest = largestFitting(
    leastContext,
    mostContext,
    (context) => context <= affordable && fits(context, context),
  );
  const context = longest === mostContext ? longest : longest - (longest % CONTEXT_STEP);
  const contextPool = largestFitting(Math.max(context, leastPool), parallel * context, (pool) => fits(pool, context));
  const passRows = widestPass(devices, contextPool, (demand) => demand.ofPool(contextPool, context));
  return { context, contextPool, passRows };
}
