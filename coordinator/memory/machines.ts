// Memory plans for a machine that is only described, so that speeds can be predicted before anything is downloaded.
import { expertGeometry } from '../../model/expert-geometry.js';
import type { K3Config } from '../../model/types.js';
import type { EngineOptions } from '../types.js';
import { NO_DRAFTS, planMemory, type MemoryPlan, type PlanInput } from './plan.js';

export interface MachineMemory {
  readonly kind: 'cuda' | 'metal' | 'cpu';
  readonly ramBytes: number;
  /** A card's memory, or a Mac's recommended working set. */
  readonly vramBytes?: number;
  /** The memory of each further card. */
  readonly moreVramBytes?: readonly number[];
}

/** What macOS recommends on its larger machines. */
const WORKING_SET_SHARE = 0.75;

/** As if all of the machine's memory were free. `slotBytes` is the RAM that one expert takes. */
export function inputForMachine(
  config: K3Config,
  { kind, ramBytes, vramBytes, moreVramBytes = [] }: MachineMemory,
  options: EngineOptions = {},
  slotBytes = expertGeometry(config).expertBytes,
): PlanInput {
  const freeBytes = { cpu: 0, cuda: vramBytes ?? 0, metal: vramBytes ?? WORKING_SET_SHARE * ramBytes }[kind];
  const device = { sharesHostMemory: kind !== 'cuda', freeBytes, maxBufferBytes: Infinity };
  return {
    ...{ config, options, slotBytes, device },
    moreDevices: moreVramBytes.map((bytes) => ({ ...device, freeBytes: bytes })),
    host: { total: ramBytes, available: ramBytes, limitedByCgroup: false, resident: 0 },
    drafts: NO_DRAFTS,
  };
}

export const planForMachine = (...machine: Parameters<typeof inputForMachine>): MemoryPlan =>
  planMemory(inputForMachine(...machine));
