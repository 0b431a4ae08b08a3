// Memory plans for a machine that is only described, so that speeds can be predicted before anything is downloaded.
import { expertGeometry } from '../../model/expert-geometry.js';
import type { K3Config } from '../../model/types.js';
import type { EngineOptions } from '../types.js';
import { NO_DRAFTS, planMemory, type MemoryPlan } from './plan.js';

export interface MachineMemory {
  readonly kind: 'cuda' | 'metal' | 'cpu';
  readonly ramBytes: number;
  /** A card's memory, or a Mac's recommended working set. */
  readonly vramBytes?: number;
}

/** What macOS recommends on its larger machines. */
const WORKING_SET_SHARE = 0.75;

/** Plans as if all of the machine's memory were free. `slotBytes` is the RAM that one expert takes. */
export function planForMachine(
  config: K3Config,
  { kind, ramBytes, vramBytes }: MachineMemory,
  options: EngineOptions = {},
  slotBytes = expertGeometry(config).expertBytes,
): MemoryPlan {
  const freeBytes = { cpu: 0, cuda: vramBytes ?? 0, metal: vramBytes ?? WORKING_SET_SHARE * ramBytes }[kind];
  return planMemory({
    ...{ config, options, slotBytes },
    device: { sharesHostMemory: kind !== 'cuda', freeBytes, maxBufferBytes: Infinity },
    host: { total: ramBytes, available: ramBytes, limitedByCgroup: false, resident: 0 },
    drafts: NO_DRAFTS,
  });
}
