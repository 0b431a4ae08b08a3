// The memory plan: whether the spine is packed, how VRAM and RAM are divided, and the limits that follow.
import type { Tier } from '../../gpu-worker/weights/stage-stream.js';
import { isPacked, nominalSpine, withEstimatedPacking } from '../../model/spine-packing.js';
import { PACKED_WEIGHTS_RATIO } from '../../model/packing/weights.js';
import type { Spine } from '../../model/types.js';
import { UserError } from '../../support/errors.js';
import type { MemoryUse } from '../status.js';
import type { Budget } from './budget.js';
import { takeClaims } from './claims.js';
import { Demand, type Limits } from './demand.js';
import type { PlanInput } from './plan-input.js';
import { residencyIn, type Residency } from './residency.js';
import { keptBytes } from './spine-fit.js';

export { NO_DRAFTS, type DraftNeeds, type PlanInput } from './plan-input.js';

export interface MemoryPlan extends Limits {
  readonly packsSpine: boolean;
  /** Where each layer is while one short conversation is decoded. */
  readonly tiers: readonly Tier[];
  readonly parallel: number;
  readonly chunkRows: number;
  readonly standingWorkspaceBytes: number;
  /** Slab slots for reads, beside those of the RAM cache. */
  readonly ringSlots: number;
  readonly ramCacheSlots: number;
  readonly savedStateBytes: number;
  /** The widest pass that fits beside open sequences of these lengths. It is at least `passRows`. */
  passRowsFor(lengths: readonly number[]): number;
  /** What lies where during a pass of `passRows` rows, with open sequences of these lengths. */
  residency(passRows: number, lengths: readonly number[]): Residency;
  vramCacheSlots(passRows: number, lengths?: readonly number[]): number;
  /** Whether an int8 spine would spare a tier that this one needs. */
  readonly int8WouldHelp: boolean;
  readonly budgets: readonly Budget[];
  readonly uses: readonly MemoryUse[];
}

function planWith(input: PlanInput, spine: Spine): MemoryPlan {
  const demand = new Demand(input);
  const { ram, compute, room, reclaimableBytes, roomsForLayers, ringSlots, savedStateBytes } = takeClaims(
    input,
    spine,
    demand,
  );
  const limits = demand.limitsWithin(reclaimableBytes, compute.total);
  const ofSequences = (lengths: readonly number[]): number => demand.ofSequences(lengths, limits.context);
  const residency = (rows: number, lengths: readonly number[] = []): Residency =>
    residencyIn(room, Math.min(reclaimableBytes, demand.ofPass(rows) + ofSequences(lengths)));

  const packsSpine = isPacked(spine);
  const layerBytes = keptBytes(room.layers);
  const int8Bytes = layerBytes / (packsSpine ? PACKED_WEIGHTS_RATIO : 1) / 2;
  const { tiers, spine: traffic } = residency(1);
  const budgets = [...new Set([compute, ram])];
  const onDisk: MemoryUse[] = traffic.readBytes > 0 ? [{ tier: 'disk', use: 'spine', bytes: traffic.readBytes }] : [];
  return {
    ...{ ...limits, packsSpine, tiers, ringSlots, savedStateBytes, residency, budgets },
    parallel: demand.parallel,
    chunkRows: demand.chunkRows,
    standingWorkspaceBytes: demand.standingWorkspaceBytes,
    ramCacheSlots: room.ramCacheSlots,
    passRowsFor: (lengths) => demand.widestPass(reclaimableBytes - ofSequences(lengths), limits.contextPool),
    vramCacheSlots: (rows, lengths) => residency(rows, lengths).vramCacheSlots,
    int8WouldHelp: roomsForLayers.some((bytes) => layerBytes > bytes && int8Bytes <= bytes),
    uses: [...budgets.flatMap(({ uses }) => uses), ...onDisk],
  };
}

/**
 * Packing pays wherever layers would be streamed. It also pays on a GPU whose expert cache would grow. A CPU that holds
 * the whole spine is left alone, since decoding it would slow the products.
 */
function paysToPack({ device }: PlanInput, raw: MemoryPlan, packed: MemoryPlan): boolean {
  const [before, after] = [raw.residency(1, []), packed.residency(1, [])];
  if (before.spine.uploadedBytes + before.spine.readBytes > 0) return true;
  if (device.freeBytes === 0) return false;
  const cacheOnDevice = device.sharesHostMemory ? 'ramCacheSlots' : 'vramCacheSlots';
  return after[cacheOnDevice] > before[cacheOnDevice];
}

/** Throws a UserError, with a size that would do, if the memory is too small. */
export function planMemory(input: PlanInput): MemoryPlan {
  const { config, device, options } = input;
  const { spine = nominalSpine(config, options.spine) } = input;
  const choice = options.spine === 'int8' || device.multipliesPacked === false ? 'off' : (options.packSpine ?? 'auto');
  if (choice === 'off' || isPacked(spine)) return planWith(input, spine);
  const packed = planWith(input, withEstimatedPacking(spine));
  if (choice === 'on') return packed;
  try {
    const raw = planWith(input, spine);
    return paysToPack(input, raw, packed) ? packed : raw;
  } catch (error) {
    if (error instanceof UserError) return packed;
    throw error;
  }
}
