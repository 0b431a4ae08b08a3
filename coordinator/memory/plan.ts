// The memory plan: whether the spine is packed, how VRAM and RAM are divided, and the limits that follow.
import type { ElasticSlabs } from '../../drive-workers/expert-supply.js';
import type { Tier } from '../../gpu-worker/weights/stage-stream.js';
import { isPacked, nominalSpine, withEstimatedPacking } from '../../model/spine-packing.js';
import { PACKED_WEIGHTS_RATIO } from '../../model/packing/weights.js';
import type { Spine } from '../../model/types.js';
import { UserError } from '../../support/errors.js';
import { sum } from '../../support/units.js';
import type { MemoryUse } from '../status.js';
import type { Budget } from './budget.js';
import { takeClaims } from './claims.js';
import { largestFitting } from './demand.js';
import { limitsWithin, widestPass, type Limits } from './limits.js';
import { devicesOf, type PlanInput } from './plan-input.js';
import { residencyIn, type Residency } from './residency.js';
import { keptBytes } from './spine-fit.js';

export { NO_DRAFTS, type DraftNeeds, type PlanInput } from './plan-input.js';

export interface DevicePlan {
  /** In ascending order. */
  readonly layers: readonly number[];
  readonly standingWorkspaceBytes: number;
  readonly budget: Budget;
}

export interface MemoryPlan extends Limits {
  readonly packsSpine: boolean;
  /** By layer, the device that runs it and has its state and its cached experts. */
  readonly deviceOf: readonly number[];
  readonly devices: readonly DevicePlan[];
  /** Where each layer is while one short conversation is decoded. */
  readonly tiers: readonly Tier[];
  readonly parallel: number;
  /** Open sequences beyond this many have their recurrent state in RAM, and paged through the device. */
  readonly residentSequences: number;
  readonly pagesState: boolean;
  /** Drafts have journals while at most this many sequences are open. With more, accepted drafts run again. */
  readonly journaledSequences: number;
  /** The rows of a paged sequence's journal. */
  readonly journalRows: number;
  readonly chunkRows: number;
  /** Of the first device. */
  readonly standingWorkspaceBytes: number;
  /** Slab slots for reads, beside those of the RAM cache. */
  readonly ringSlots: number;
  /** Those that the RAM cache has at all times. It grows into `elasticSlabs` as far as paged sequences leave it room. */
  readonly ramCacheSlots: number;
  readonly elasticSlabs: ElasticSlabs;
  readonly savedStateBytes: number;
  /** The widest pass that fits beside open sequences of these lengths. It is at least `passRows`. */
  passRowsFor(lengths: readonly number[]): number;
  /** What lies where during a pass of `passRows` rows, with open sequences of these lengths. */
  residency(passRows: number, lengths: readonly number[]): Residency;
  vramCacheSlots(passRows: number, lengths?: readonly number[]): number;
  /** Whether an int8 spine would spare a tier that this one needs. */
  readonly int8WouldHelp: boolean;
  /** Each device's, and then RAM's. */
  readonly budgets: readonly Budget[];
  readonly uses: readonly MemoryUse[];
}

/** Beyond these, a further sequence adds little: a GPU's sweep reads nearly every expert, and a CPU is bound by compute. */
const MOST_SEQUENCES = { gpu: 512, cpu: 64 };

/** The number of sequences that is asked for, or the most that a plan for throughput may pick. */
export const mostSequences = ({ device, options }: Pick<PlanInput, 'device' | 'options'>): number =>
  options.parallel ?? (options.throughput ? MOST_SEQUENCES[device.freeBytes > 0 ? 'gpu' : 'cpu'] : 1);

function planAsGiven(input: PlanInput, spine: Spine): MemoryPlan {
  const { ram, room, deviceOf, roomsForLayers, ringSlots, savedStateBytes } = takeClaims(input, spine);
  const { devices } = room;
  const [{ demand }] = devices;
  const limits = limitsWithin(devices);
  const residency = (rows: number, lengths: readonly number[] = []): Residency =>
    residencyIn(
      room,
      devices.map((each) => each.demand.ofPass(rows) + each.demand.ofSequences(lengths, limits.context)),
      sum(devices.map((each) => each.demand.inRam(lengths.length))),
    );

  const packsSpine = isPacked(spine);
  const layerBytes = keptBytes(devices.flatMap(({ layers }) => layers));
  const int8Bytes = layerBytes / (packsSpine ? PACKED_WEIGHTS_RATIO : 1) / 2;
  const { tiers, spine: traffic } = residency(1);
  const budgets = [...new Set([...devices.map(({ budget }) => budget), ram])];
  const onDisk: MemoryUse[] = traffic.readBytes > 0 ? [{ tier: 'disk', use: 'spine', bytes: traffic.readBytes }] : [];
  return {
    ...{ ...limits, packsSpine, deviceOf, tiers, ringSlots, savedStateBytes, residency, budgets },
    devices: devices.map(({ budget, demand: { standingWorkspaceBytes } }, device) => ({
      layers: [...deviceOf.keys()].filter((layer) => deviceOf[layer] === device),
      standingWorkspaceBytes,
      budget,
    })),
    parallel: demand.parallel,
    residentSequences: demand.residentSequences,
    pagesState: demand.residentSequences < demand.parallel,
    journaledSequences: demand.journaledSequences,
    journalRows: demand.sizes.pagedJournalRows,
    chunkRows: demand.chunkRows,
    standingWorkspaceBytes: demand.standingWorkspaceBytes,
    ramCacheSlots: room.ramCacheSlots,
    elasticSlabs: room.elasticSlabs,
    passRowsFor: (lengths) =>
      widestPass(devices, limits.contextPool, (each) => each.ofSequences(lengths, limits.context)),
    vramCacheSlots: (rows, lengths) => residency(rows, lengths).vramCacheSlots,
    int8WouldHelp: roomsForLayers.some((bytes) => layerBytes > bytes && int8Bytes <= bytes),
    uses: [...budgets.flatMap(({ uses }) => uses), ...onDisk],
  };
}

/** Undefined if the memory is too small. */
export function ifItFits(makePlan: () => MemoryPlan): MemoryPlan | undefined {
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
  const { config, options } = input;
  const { spine = nominalSpine(config, options.spine) } = input;
  const canPack =
    options.spine !== 'int8' && devicesOf(input).every(({ multipliesPacked }) => multipliesPacked ?? true);
  const choice = canPack ? (options.packSpine ?? 'auto') : 'off';
  if (choice === 'off' || isPacked(spine)) return planWith(input, spine);
  const packed = planWith(input, withEstimatedPacking(spine));
  if (choice === 'on') return packed;
  const raw = ifItFits(() => planWith(input, spine));
  return !raw || paysToPack(input, raw, packed) ? packed : raw;
}
