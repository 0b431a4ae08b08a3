// Divides VRAM and RAM: first what the engine cannot run without, then the spine, and what is left caches experts.
import { deviceSlotBytes, SLOTS_PER_BUFFER } from '../../gpu-worker/experts/device-experts.js';
import { coreBytes, MAX_SPECULATIVE_ROWS, workspaceBytes } from '../../gpu-worker/models/k3/footprint.js';
import { layerLayouts } from '../../gpu-worker/models/k3/spine-layout.js';
import { cacheCapacity, kdaInputFloats, stateBytes, stateShape } from '../../gpu-worker/models/k3/state-shape.js';
import type { DeviceReport } from '../../gpu-worker/thread.js';
import type { Tier } from '../../gpu-worker/weights/stage-stream.js';
import { UserError } from '../../support/errors.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { K3Config, Spine } from '../../model/types.js';
import type { MemoryUse } from '../status.js';
import { sum } from '../../support/units.js';
import type { HostMemory } from './host-memory.js';
import { MAX_SAVED_STATES } from '../saved-state/store.js';
import type { EngineOptions } from '../types.js';
import { Budget } from './budget.js';
import { bytesOf, fitSpine, layersByPriority } from './spine-fit.js';

/** The memory that drafting needs. */
export interface DraftNeeds {
  /** Device memory for the drafters' weights and own caches. */
  readonly bytes: number;
  /** The `cacheWidths` of a drafter that reads K3's hidden states. */
  readonly drafterCacheWidths: readonly number[];
  /** The most drafts in one round. */
  readonly maxWidth: number;
}

export const NO_DRAFTS: DraftNeeds = { bytes: 0, drafterCacheWidths: [], maxWidth: 0 };

export interface PlanInput {
  readonly config: K3Config;
  readonly spine: Spine;
  readonly device: DeviceReport;
  readonly host: HostMemory;
  readonly slotBytes: number;
  readonly drafts: DraftNeeds;
  readonly options: EngineOptions;
}

export interface MemoryPlan {
  readonly tiers: readonly Tier[];
  readonly context: number;
  readonly parallel: number;
  readonly chunkRows: number;
  /** The widest pass, and so the prompt tokens that one sweep of the experts serves. */
  readonly passRows: number;
  readonly standingWorkspaceBytes: number;
  /** Slab slots for reads, beside those of the RAM cache. */
  readonly ringSlots: number;
  readonly ramCacheSlots: number;
  readonly savedStateBytes: number;
  /**
   * A wide pass borrows the VRAM cache's room: refilling it takes far less than another sweep. The cache in turn borrows
   * what the open sequences, if their `lengths` are given, leave of the context.
   */
  vramCacheSlots(passRows: number, lengths?: readonly number[]): number;
  /** Whether an int8 spine would spare a tier that this one needs. */
  readonly int8WouldHelp: boolean;
  readonly budgets: readonly Budget[];
  readonly uses: readonly MemoryUse[];
}

const GB = 1e9;
/** Node, its threads, the tokenizer and a backend's scratch; a GPU's driver and staging take more. */
const RUNTIME_BYTES = { shared: 0.35 * GB, discrete: 1.2 * GB };
/** What the runtime still grows by, in a process that already exceeds RUNTIME_BYTES. */
const GROWTH_BYTES = 0.15 * GB;
const DEVICE_SCRATCH_BYTES = 1 * GB;
/** The share of a budget that each of these claims gets by default. */
const SHARE = { ofFreeRam: 0.9, context: 0.05, ring: 0.05, widePass: 0.1, savedStates: 0.1 };
const DEFAULT_CONTEXT = { least: 4096, most: 262_144, step: 1024 };
const RING_SLOTS = { least: 8, most: 256 };
const MAX_PASS_ROWS = 65_536;

const clamp = (value: number, least: number, most: number): number =>
  Math.min(most, Math.max(least, Math.floor(value)));

function ramBudget({ device, host, options }: PlanInput): Budget {
  if (options.ramGb !== undefined) return new Budget('ram', options.ramGb * GB, '--ram-gb');
  const free = SHARE.ofFreeRam * host.available;
  if (device.sharesHostMemory && device.freeBytes > 0 && device.freeBytes < free) {
    return new Budget('ram', device.freeBytes, 'the GPU’s working set');
  }
  return new Budget('ram', free, host.limitedByCgroup ? 'the container’s limit' : 'free memory');
}

function vramBudget({ device, options }: PlanInput): Budget {
  const asked = (options.vramGb ?? Infinity) * GB;
  return new Budget('vram', Math.min(asked, device.freeBytes), asked < device.freeBytes ? '--vram-gb' : 'free memory');
}

function chooseContext({ config, options }: PlanInput, affordable: number): number {
  const { least, most, step } = DEFAULT_CONTEXT;
  if (options.context === undefined)
    return Math.min(config.maxPositions, step * clamp(affordable / step, least / step, most / step));
  if (options.context <= config.maxPositions) return options.context;
  throw new UserError(`--context ${options.context} is past the model’s ${config.maxPositions} positions`);
}

/** The largest count from `least` to `most` that `fits`, or else `least`. */
function largestFitting(least: number, most: number, fits: (count: number) => boolean): number {
  if (least >= most) return least;
  const middle = Math.ceil((least + most) / 2);
  return fits(middle) ? largestFitting(middle, most, fits) : largestFitting(least, middle - 1, fits);
}

/** Takes what the engine cannot run without, except the spine's layers. */
function takeEssentials(input: PlanInput, ram: Budget, compute: Budget) {
  const { config, spine, host, slotBytes, drafts, options } = input;
  const geometry = expertGeometry(config);
  const parallel = options.parallel ?? 1;
  const shape = stateShape(config, drafts.drafterCacheWidths);
  const positionBytes = stateBytes(shape, 1) - stateBytes(shape, 0);
  const context = chooseContext(input, (SHARE.context * compute.total) / parallel / positionBytes);
  const journalBytes = drafts.maxWidth && 4 * (drafts.maxWidth + 1) * shape.kdaLayers * kdaInputFloats(config);
  const ringSlots = clamp((SHARE.ring * ram.total) / slotBytes, RING_SLOTS.least, RING_SLOTS.most);
  const keepsStates = options.reuseState === true || options.stateDir !== undefined;
  const savedStateBytes = keepsStates
    ? Math.min(SHARE.savedStates * ram.total, MAX_SAVED_STATES * stateBytes(shape, context))
    : 0;

  ram.take('runtime', Math.max(RUNTIME_BYTES[compute === ram ? 'shared' : 'discrete'], host.resident + GROWTH_BYTES));
  ram.take('slabs', ringSlots * slotBytes);
  ram.take('saved_state', savedStateBytes);
  if (compute !== ram) {
    compute.take('runtime', Math.min(DEVICE_SCRATCH_BYTES, 0.05 * GB + 64 * geometry.expertBytes));
    compute.take('slabs', SLOTS_PER_BUFFER * deviceSlotBytes(geometry));
  }
  compute.take('spine', coreBytes(layerLayouts(config, spine), spine));
  compute.take('sequences', parallel * (stateBytes(shape, context) + journalBytes));
  compute.take('drafter', drafts.bytes);
  return { parallel, context, positionBytes, ringSlots, savedStateBytes };
}

/** Each sequence keeps room for its next drafts, and for a short conversation so that the cache seldom changes size. */
function unusedPositions(parallel: number, context: number, lengths: readonly number[]): number {
  const held = Array.from({ length: parallel }, (_, index) =>
    Math.max(DEFAULT_CONTEXT.least, cacheCapacity((lengths.at(index) ?? 0) + MAX_SPECULATIVE_ROWS, context)),
  );
  return Math.max(0, parallel * context - sum(held));
}

/** Places the layers, leaving `least` bytes of the computing device's memory at all costs and `wanted` if it can. */
function placeSpine({ config, spine }: PlanInput, ram: Budget, compute: Budget, least: number, wanted: number) {
  const layers = layersByPriority(layerLayouts(config, spine));
  const rooms = [compute.left - least, compute.left - least + (compute === ram ? 0 : ram.left)];
  const int8WouldHelp = rooms.some((room) => bytesOf(layers) > room && bytesOf(layers) / 2 <= room);

  const onDevice = fitSpine(layers, compute.left - wanted);
  compute.require(onDevice.bytes + least);
  compute.take('spine', onDevice.bytes);
  const beside =
    compute === ram ? { kept: [], streamed: onDevice.streamed, bytes: 0 } : fitSpine(onDevice.streamed, ram.left);
  ram.require(beside.bytes);
  ram.take('spine', beside.bytes);

  const tiers = config.attention.map((): Tier => 'disk');
  for (const { layer } of onDevice.kept) tiers[layer] = compute.tier;
  for (const { layer } of beside.kept) tiers[layer] = 'ram';
  return { tiers, int8WouldHelp, diskBytes: bytesOf(beside.streamed) };
}

export function planMemory(input: PlanInput): MemoryPlan {
  const { config, device, slotBytes, drafts, options } = input;
  const geometry = expertGeometry(config);
  const ram = ramBudget(input);
  const compute = device.sharesHostMemory ? ram : vramBudget(input);
  const { positionBytes, ...essentials } = takeEssentials(input, ram, compute);

  // A CPU gains nothing from wider chunks, which would only outgrow its caches.
  const chunkRows = device.freeBytes > 0 ? 1024 : 256;
  const outputRows = essentials.parallel * (drafts.maxWidth + 1);
  const workspace = (rows: number): number => workspaceBytes(config, { rows, chunkRows, outputRows });
  const leastRows = Math.max(MAX_SPECULATIVE_ROWS, outputRows);
  const mostRows = clamp(essentials.context * essentials.parallel, leastRows, MAX_PASS_ROWS);
  const standing = workspace(leastRows);
  const wanted = clamp(SHARE.widePass * compute.total, standing, workspace(mostRows));
  const { tiers, int8WouldHelp, diskBytes } = placeSpine(input, ram, compute, standing, wanted);

  let cacheBytes = (options.cacheGb ?? Infinity) * GB;
  const experts = geometry.layers * geometry.expertsPerLayer;
  const vramPool = compute === ram ? 0 : compute.left;
  const vramSlotsIn = (bytes: number): number =>
    SLOTS_PER_BUFFER * Math.max(0, Math.floor(bytes / deviceSlotBytes(geometry) / SLOTS_PER_BUFFER));
  const vramSlots = Math.min(experts, vramSlotsIn(Math.min(cacheBytes, vramPool - standing)));
  cacheBytes -= vramSlots * geometry.expertBytes;
  const ramRoom = compute === ram ? ram.left - wanted : ram.left;
  const ramCacheSlots = clamp(Math.min(cacheBytes, ramRoom) / slotBytes, 0, experts - vramSlots);
  ram.take('expert_cache', ramCacheSlots * slotBytes);

  const widest = Math.min(compute.left, device.maxBufferBytes);
  const passRows = largestFitting(leastRows, mostRows, (rows) => workspace(rows) <= widest);
  compute.take('expert_cache', vramSlots * deviceSlotBytes(geometry));
  compute.take('workspace', Math.min(workspace(passRows), compute.left));

  const budgets = [...new Set([compute, ram])];
  const onDisk: MemoryUse[] = diskBytes > 0 ? [{ tier: 'disk', use: 'spine', bytes: diskBytes }] : [];
  return {
    ...essentials,
    tiers,
    chunkRows,
    passRows,
    standingWorkspaceBytes: standing,
    ramCacheSlots,
    vramCacheSlots(rows, lengths) {
      const borrows = lengths && compute !== ram && options.cacheGb === undefined;
      const lent = borrows ? positionBytes * unusedPositions(essentials.parallel, essentials.context, lengths) : 0;
      const most = borrows ? experts : vramSlots;
      return Math.min(most, vramSlotsIn(vramPool + lent - Math.max(standing, workspace(rows))));
    },
    int8WouldHelp,
    budgets,
    uses: [...budgets.flatMap(({ uses }) => uses), ...onDisk],
  };
}
