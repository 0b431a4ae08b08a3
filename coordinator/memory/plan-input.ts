// What a memory plan is made from. None of it needs a file or an open device, so any machine can be planned for.
import type { K3Config, Spine } from '../../model/types.js';
import type { EngineOptions } from '../types.js';
import type { HostMemory } from './host-memory.js';

/** The memory that drafting needs. */
export interface DraftNeeds {
  /** Device memory for the drafters' weights and own caches. */
  readonly bytes: number;
  /** Device memory on each further device, for turning its layers' hidden states into a drafter's input. */
  readonly observerBytes?: number;
  /** The `cacheWidths` of a drafter that reads K3's hidden states. */
  readonly drafterCacheWidths: readonly number[];
  /** The most drafts in one round. */
  readonly maxWidth: number;
}

export const NO_DRAFTS: DraftNeeds = { bytes: 0, drafterCacheWidths: [], maxWidth: 0 };

/** The part of a device's report that the plan depends on. */
export interface DeviceFacts {
  readonly sharesHostMemory: boolean;
  /** A card's free memory, Metal's recommended working set, or 0 for the CPU. */
  readonly freeBytes: number;
  readonly maxBufferBytes: number;
  /** The device uploads as a card does, but its memory is part of the host's, as on a DGX Spark. */
  readonly integrated?: boolean;
  /** Taken to be true when absent. */
  readonly multipliesPacked?: boolean;
  /** Such as "cuda:0". Devices with the same one are a card that is named twice, and split its free memory evenly. */
  readonly card?: string;
}

export interface PlanInput {
  readonly config: K3Config;
  /** Only its sizes count. Default: those that the config and `options.spine` call for. */
  readonly spine?: Spine;
  /** The first device, which has the head, the drafters and the vision tower beside its layers. */
  readonly device: DeviceFacts;
  /** Further GPUs, which take some of the layers. */
  readonly moreDevices?: readonly DeviceFacts[];
  readonly host: HostMemory;
  /** The RAM that one expert takes, in flight or in the cache. */
  readonly slotBytes: number;
  /** The RAM that the slabs take beside their slots. */
  readonly slabExtraBytes?: number;
  /** Whether experts are uploaded packed, and decoded on the device. */
  readonly keepsPacked?: boolean;
  readonly drafts: DraftNeeds;
  readonly options: EngineOptions;
}

export const devicesOf = ({ device, moreDevices = [] }: PlanInput): DeviceFacts[] => [device, ...moreDevices];

/** The part of the model that one device runs. */
export interface DevicePart {
  readonly isFirst: boolean;
  /** In ascending order. */
  readonly layers: readonly number[];
}
