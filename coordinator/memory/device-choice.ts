// Which of several GPUs are worth using, judged by the memory plans with and without each.
import { devicesOf, type PlanInput } from './plan-input.js';
import { ifItFits, planMemory, type MemoryPlan } from './plan.js';
import type { Residency } from './residency.js';

/** A device costs hand-overs, a thread and RAM, so it must gain at least this factor in something. */
const LEAST_GAIN = 1.1;
/** A small card narrows every pass, so that long prompts take more sweeps. The rows that each kind of gain must leave. */
const LEAST_PASS_ROWS = { forLinks: 8192, forCache: 32_768 };

const busiestLinkBytes = ({ devices }: Residency): number =>
  Math.max(...devices.map(({ spine }) => spine.uploadedBytes));

function isBetter(more: MemoryPlan, fewer: MemoryPlan): boolean {
  if (more.context < fewer.context || more.parallel < fewer.parallel) return false;
  if (more.parallel > LEAST_GAIN * fewer.parallel) return true;
  const [after, before] = [more.residency(1, []), fewer.residency(1, [])];
  const keepsRows = (rows: number): boolean => more.passRowsFor([]) >= Math.min(fewer.passRowsFor([]), rows);
  if (after.spine.readBytes > before.spine.readBytes) return false;
  if (busiestLinkBytes(before) + busiestLinkBytes(after) > 0)
    return LEAST_GAIN * busiestLinkBytes(after) < busiestLinkBytes(before) && keepsRows(LEAST_PASS_ROWS.forLinks);
  return after.vramCacheSlots > LEAST_GAIN * before.vramCacheSlots && keepsRows(LEAST_PASS_ROWS.forCache);
}

/** The indexes of the devices to use: the first, and each further one in turn that makes the plan better. */
export function helpfulDevices(input: PlanInput): number[] {
  const devices = devicesOf(input);
  const planOn = (indexes: readonly number[]): MemoryPlan | undefined =>
    ifItFits(() => planMemory({ ...input, moreDevices: indexes.slice(1).map((index) => devices[index]) }));
  let chosen = [0];
  let best = devices.length > 1 ? planOn(chosen) : undefined;
  for (let next = 1; next < devices.length; next++) {
    const plan = planOn([...chosen, next]);
    if (plan && (!best || isBetter(plan, best))) [chosen, best] = [[...chosen, next], plan];
  }
  return chosen;
}
