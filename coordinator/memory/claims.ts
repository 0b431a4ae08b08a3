// Takes the claims on memory from their budgets, in order: what the engine cannot run without, the spine's layers,
// more room for reads and saved states, and last the expert caches.
import { deviceSlotBytes, uploadRoomBytes } from '../../gpu-worker/experts/device-experts.js';
import { coreBytes } from '../../gpu-worker/models/k3/footprint.js';
import { layerLayouts } from '../../gpu-worker/models/k3/spine-layout.js';
import { stateBytes, stateShape } from '../../gpu-worker/models/k3/state-shape.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { Spine } from '../../model/types.js';
import { MAX_SAVED_STATES } from '../saved-state/store.js';
import { openBudgets, type Budgets } from './budget.js';
import type { Demand } from './demand.js';
import type { PlanInput } from './plan-input.js';
import { vramSlotsIn, type SharedRoom } from './residency.js';
import { countThatFits, keepingCosts, layersByPriority, streamingBufferBytes, type LayerSize } from './spine-fit.js';

const GB = 1e9;
/** Node, its threads, the tokenizer and a backend's scratch; a GPU's driver and staging take more. */
const RUNTIME_BYTES = { shared: 0.35 * GB, discrete: 1.2 * GB };
/** What the runtime still grows by, in a process that already exceeds RUNTIME_BYTES. */
const GROWTH_BYTES = 0.15 * GB;
const DEVICE_SCRATCH_BYTES = 1 * GB;
/** Shares of the RAM that the spine leaves. `demand` is kept free where the cache cannot shrink to make room. */
const SHARE = { ring: 0.05, savedStates: 0.1, demand: 0.1 };
/** Up to `beforeSpine` slots outrank the spine, since with fewer the drives would stand idle. */
const RING_SLOTS = { least: 8, beforeSpine: 64, most: 256 };
/** One saved state of this length outranks the spine too, since it spares a long conversation whole sweeps. */
const FIRST_SAVED_POSITIONS = 65_536;

const clamp = (value: number, least: number, most: number): number =>
  Math.min(most, Math.max(least, Math.floor(value)));

export interface Claims extends Budgets {
  /** Slab slots for reads, beside those of the RAM cache. */
  readonly ringSlots: number;
  readonly savedStateBytes: number;
  readonly room: SharedRoom;
  /** The most that sequences and a pass can be given, by emptying the device's cache and evicting layers. */
  readonly reclaimableBytes: number;
  /** The memory that there was for layers: on the device, and on it and in RAM together. */
  readonly roomsForLayers: readonly number[];
}

function takeEssentials(input: PlanInput, demand: Demand, { ram, compute }: Budgets, core: number): void {
  const { config, device, host, drafts, slabExtraBytes = 0, keepsPacked = false } = input;
  const geometry = expertGeometry(config);
  const runtime = RUNTIME_BYTES[device.sharesHostMemory ? 'shared' : 'discrete'];
  ram.take('runtime', Math.max(runtime, host.resident + GROWTH_BYTES));
  ram.take('slabs', slabExtraBytes);
  if (!device.sharesHostMemory) {
    compute.take('runtime', Math.min(DEVICE_SCRATCH_BYTES, 0.05 * GB + 64 * geometry.expertBytes));
    compute.take('slabs', uploadRoomBytes(geometry, keepsPacked));
  }
  compute.take('spine', core);
  compute.take('sequences', demand.standingSequenceBytes);
  compute.take('workspace', demand.standingWorkspaceBytes);
  compute.take('drafter', drafts.bytes);
}

/** The slots for reads and the saved states, which take a little before the spine and the rest of their share after it. */
class GrowingClaims {
  ringSlots = 0;
  savedStateBytes = 0;

  constructor(
    private readonly input: PlanInput,
    private readonly budgets: Budgets,
  ) {}

  /** Grows each claim to its share of `bytes`, up to `mostSlots` and to `states` states of `positions`. */
  growWithin(bytes: number, mostSlots: number, states: number, positions: number): void {
    const { config, drafts, options, slotBytes } = this.input;
    const keepsStates = options.reuseState === true || options.stateDir !== undefined;
    const mostSaved = keepsStates ? states * stateBytes(stateShape(config, drafts.drafterCacheWidths), positions) : 0;
    const slots = clamp((SHARE.ring * bytes) / slotBytes, Math.max(RING_SLOTS.least, this.ringSlots), mostSlots);
    const saved = clamp(SHARE.savedStates * bytes, this.savedStateBytes, mostSaved);
    this.budgets.ram.take('slabs', (slots - this.ringSlots) * slotBytes);
    this.budgets.ram.take('saved_state', saved - this.savedStateBytes);
    [this.ringSlots, this.savedStateBytes] = [slots, saved];
  }
}

/** Keeps as many layers on the device as fit. `leastDemand` must be there to be had by evicting them. */
function takeDeviceLayers(input: PlanInput, { compute }: Budgets, layers: readonly LayerSize[], leastDemand: number) {
  // On an integrated GPU a streamed stage passes through a host buffer and a device buffer in the same memory.
  const allCosts = keepingCosts(layers, (rest) => (input.device.integrated ? 2 : 1) * streamingBufferBytes(rest));
  compute.require(Math.min(...allCosts) + leastDemand);
  const costs = allCosts.slice(0, countThatFits(allCosts, compute.left) + 1);
  // Streaming a dense layer takes larger buffers, in RAM too, so those are evicted only if nothing else will do.
  const withDense = Math.min(...costs.slice(input.config.denseLayers));
  const leastCost = withDense + leastDemand <= compute.left ? withDense : Math.min(...costs);
  compute.take('spine', costs[costs.length - 1]);
  return { costs, leastCost };
}

/** Beside a discrete GPU, keeps the next layers in RAM, with buffers that `evictable` layers can stream through too. */
function takeRamLayers({ ram }: Budgets, spilled: readonly LayerSize[], evictable: readonly LayerSize[]): number {
  const costs = keepingCosts(spilled, (rest) => streamingBufferBytes([...rest, ...evictable]));
  ram.require(Math.min(...costs));
  const count = countThatFits(costs, ram.left);
  ram.take('spine', costs[count]);
  return count;
}

export function takeClaims(input: PlanInput, spine: Spine, demand: Demand): Claims {
  const { config, device, slotBytes, options } = input;
  const geometry = expertGeometry(config);
  const layouts = layerLayouts(config, spine);
  const [layers, core] = [layersByPriority(layouts), coreBytes(layouts, spine)];
  const budgets = openBudgets(input);
  const { ram, compute } = budgets;
  const growing = new GrowingClaims(input, budgets);
  takeEssentials(input, demand, budgets, core);
  growing.growWithin(ram.total, RING_SLOTS.beforeSpine, 1, Math.min(demand.mostContext, FIRST_SAVED_POSITIONS));

  const roomsForLayers = [compute.left, compute.left + (compute === ram ? 0 : ram.left)];
  const leastDemand = demand.ofPool(demand.leastContext, demand.leastContext);
  const { costs, leastCost } = takeDeviceLayers(input, budgets, layers, leastDemand);
  const idleCount = costs.length - 1;
  const evictableBytes = costs[idleCount] - leastCost;
  let layersInRam = 0;
  if (compute !== ram) {
    const mostDemand = demand.ofPool(demand.parallel * demand.mostContext, demand.mostContext) + demand.ofMostRows();
    const leastCount = countThatFits(costs, Math.max(leastCost, costs[idleCount] + compute.left - mostDemand));
    layersInRam = takeRamLayers(budgets, layers.slice(idleCount), layers.slice(leastCount, idleCount));
  }

  const stillNeeded = compute === ram ? Math.max(0, leastDemand - evictableBytes) : 0;
  growing.growWithin(ram.left - stillNeeded, RING_SLOTS.most, MAX_SAVED_STATES, demand.mostContext);

  const experts = geometry.layers * geometry.expertsPerLayer;
  const cacheBytes = (options.cacheGb ?? Infinity) * GB;
  const vramSlotBytes = deviceSlotBytes(geometry);
  const mostVramSlots = device.sharesHostMemory ? 0 : Math.min(experts, vramSlotsIn(cacheBytes, vramSlotBytes));
  const vramSlots = Math.min(mostVramSlots, vramSlotsIn(compute.left, vramSlotBytes));
  // The slabs are fixed for the engine's life, so a RAM cache cannot give room back to a device that works in RAM.
  const keptFree = device.sharesHostMemory ? Math.max(stillNeeded, SHARE.demand * ram.left) : 0;
  const forRamCache = Math.min(cacheBytes - vramSlots * geometry.expertBytes, ram.left - keptFree);
  const ramCacheSlots = device.integrated ? 0 : clamp(forRamCache / slotBytes, 0, experts - vramSlots);
  ram.take('expert_cache', ramCacheSlots * slotBytes);

  const bytes = costs[idleCount] + compute.left;
  compute.take('expert_cache', vramSlots * vramSlotBytes);
  return {
    ...budgets,
    ringSlots: growing.ringSlots,
    savedStateBytes: growing.savedStateBytes,
    reclaimableBytes: bytes - leastCost,
    roomsForLayers,
    room: {
      ...{ bytes, layers, costs, layersInRam, mostVramSlots, ramCacheSlots },
      uploads: !device.sharesHostMemory,
      coreBytes: core,
      deviceSlotBytes: vramSlotBytes,
    },
  };
}
