// The memory plan: whether the spine is packed, how VRAM and RAM are divided, and the limits that follow.
import type { Tier } from '../../gpu-worker/weights/stage-stream.js';
import { isPacked, nominalSpine, withEstimatedPacking } from '../../model/spine-packing.js';
import { PACKED_WEIGHTS_RATIO } from '../../model/packing/weights.js';
import type { Spine } from '../../model/types.js';
import { UserError } from '../../support/errors.js';
import type { MemoryUse } from '../status.js';
import type { Budget } from './budget.js';
import { takeClaims } from './claims.js';
import { largestFitting, type Limits } from './demand.js';
import type { PlanInput } from './plan-input.js';
import { residencyIn, type Residency } from './residency.js';
import { keptBytes } from './spine-fit.js';

export { NO_DRAFTS, type DraftNeeds, type PlanInput } from './plan-input.js';

export interface MemoryPlan extends Limits {
  readonly packsSpine: boolean;
  /** Where each layer is while one short conversation is decoded. */
  readonly tiers: readonly Tier[];
  readonly parallel: number;
  /** Open sequences beyond this many have their recurrent state in RAM, and paged through the device. */
  readonly residentSequences: number;
  readonly pagesState: boolean;
  /** The most speculative rows of one sequence in a pass. */
  readonly journalRows: number;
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

/** Beyond these, a further sequence adds little: a GPU's sweep reads nearly every expert, and a CPU is bound by compute. */
const MOST_SEQUENCES = { gpu: 512, cpu: 64 };

/** The number of sequences that is asked for, or the most that a plan for throughput may pick. */
export const mostSequences = ({ device, options }: Pick<PlanInput, 'device' | 'options'>): number =>
  options.parallel ?? (options.throughput ? MOST_SEQUENCES[device.freeBytes > 0 ? 'gpu' : 'cpu'] : 1);

function planAsGiven(input: PlanInput, spine: Spine): MemoryPlan {
  const { ram, compute, demand, room, reclaimableBytes, roomsForLayers, ...claims } = takeClaims(input, spine);
  const { ringSlots, savedStateBytes } = claims;
  const limits = demand.limitsWithin(reclaimableBytes, compute.total);
  const ofSequences = (lengths: readonly number[]): number => demand.ofSequences(lengths, limits.context);
  const residency = (rows: number, lengths: readonly number[] = []): Residency =>
    residencyIn(
      room,
      Math.min(reclaimableBytes, demand.ofPass(rows) + ofSequences(lengths)),
      demand.inRam(lengths.length),
    );

  const packsSpine = isPacked(spine);
  const layerBytes = keptBytes(room.layers);
  const int8Bytes = layerBytes / (packsSpine ? PACKED_WEIGHTS_RATIO : 1) / 2;
  const { tiers, spine: traffic } = residency(1);
  const budgets = [...new Set([compute, ram])];
  const onDisk: MemoryUse[] = traffic.readBytes > 0 ? [{ tier: 'disk', use: 'spine', bytes: traffic.readBytes }] : [];
  return {
    ...{ ...limits, packsSpine, tiers, ringSlots, savedStateBytes, residency, budgets },
    parallel: demand.parallel,
    residentSequences: demand.residentSequences,
    pagesState: demand.residentSequences < demand.parallel,
    journalRows: demand.sizes.journalRows,
    chunkRows: demand.chunkRows,
    standingWorkspaceBytes: demand.standingWorkspaceBytes,
    ramCacheSlots: room.ramCacheSlots,
    passRowsFor: (lengths) => demand.widestPass(reclaimableBytes - ofSequences(lengths), limits.contextPool),
    vramCacheSlots: (rows, lengths) => residency(rows, lengths).vramCacheSlots,
    int8WouldHelp: roomsForLayers.some((bytes) => layerBytes > bytes && int8Bytes <= bytes),
    uses: [...budgets.flatMap(({ uses }) => uses), ...onDisk],
  };
}

/** Undefined if the memory is too small. */
function ifItFits(makePlan: () => MemoryPlan): MemoryPlan | undefined {
  try {
    return makePlan();
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

/** A plan for throughput has as many sequences as fit, unless their number is given. */
function planWith(input: PlanInput, spine: Spine): MemoryPlan {
  const { options } = input;
  if (!options.throughput || options.parallel !== undefined) return planAsGiven(input, spine);
  const planFor = (parallel: number): MemoryPlan => planAsGiven({ ...input, options: { ...options, parallel } }, spine);
  return planFor(
    largestFitting(1, mostSequences(input), (parallel) => ifItFits(() => planFor(parallel)) !== undefined),
  );
}

/**
 * Packing pays wherever layers would be streamed. It also pays on a GPU whose expert cache would grow. A CPU that holds
 * the whole spine is left alone, since decoding it would slow the products.
 */
function paysToPack({ device, options }: PlanInput, raw: MemoryPlan, packed: MemoryPlan): boolean {
  const lengths = options.throughput ? new Array<number>(raw.parallel).fill(0) : [];
  const [before, after] = [raw.residency(1, lengths), packed.residency(1, lengths)];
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
  const raw = ifItFits(() => planWith(input, spine));
  return !raw || paysToPack(input, raw, packed) ? packed : raw;
}
