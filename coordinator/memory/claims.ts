// Takes the claims on memory from their budgets, in order: what the engine cannot run without, the spine's layers,
// more room for reads and saved states, and last the expert caches.
import { deviceSlotBytes, uploadRoomBytes } from '../../gpu-worker/experts/device-experts.js';
import { coreBytes } from '../../gpu-worker/models/k3/footprint.js';
import { layerLayouts } from '../../gpu-worker/models/k3/spine-layout.js';
import { stateBytes, stateShape } from '../../gpu-worker/models/k3/state-shape.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { Spine } from '../../model/types.js';
import { MAX_SAVED_STATES } from '../saved-state/store.js';
import { openBudgets, type Budget, type Budgets } from './budget.js';
import { Demand } from './demand.js';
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
/** With this many, all slots outrank the spine: the drives go on reading into them while the link carries states. */
const MANY_SEQUENCES = 32;
/** One saved state of this length outranks the spine too, since it spares a long conversation whole sweeps. */
const FIRST_SAVED_POSITIONS = 65_536;

const clamp = (value: number, least: number, most: number): number =>
  Math.min(most, Math.max(least, Math.floor(value)));

export interface Claims extends Budgets {
  readonly demand: Demand;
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

/** Entry n is the memory that the first n layers take on the device. */
const deviceCosts = ({ device }: PlanInput, layers: readonly LayerSize[]): number[] =>
  // On an integrated GPU a streamed stage passes through a host buffer and a device buffer in the same memory.
  keepingCosts(layers, (rest) => (device.integrated ? 2 : 1) * streamingBufferBytes(rest));

/** Keeps as many layers as fit, and returns the costs up to theirs. Evicting them must be able to free `leastDemand`. */
function takeLayers(budget: Budget, allCosts: readonly number[], leastDemand: number): number[] {
  budget.require(Math.min(...allCosts) + leastDemand);
  const costs = allCosts.slice(0, countThatFits(allCosts, budget.left) + 1);
  budget.take('spine', costs[costs.length - 1]);
  return costs;
}

/** Takes the layers' room on the device and in the RAM beside it. `stillNeeded` is RAM that no eviction can free. */
function takeSpine(input: PlanInput, { ram, compute }: Budgets, layers: readonly LayerSize[], demand: Demand) {
  const [room, leastDemand] = [compute.left, demand.least(compute.total)];
  const costs = takeLayers(compute, deviceCosts(input, layers), leastDemand);
  const idleCount = costs.length - 1;
  // Streaming a dense layer takes larger buffers, in RAM too, so those are evicted only if nothing else will do.
  const withDense = Math.min(...costs.slice(input.config.denseLayers));
  const leastCost = withDense + leastDemand <= room ? withDense : Math.min(...costs);
  if (compute === ram) {
    return { costs, leastCost, ramCosts: [0], stillNeeded: Math.max(0, leastDemand - (costs[idleCount] - leastCost)) };
  }

  // The streaming buffers in RAM must also fit any layer that the device may have to evict.
  const mostDemand = demand.ofPool(demand.parallel * demand.mostContext, demand.mostContext) + demand.ofMostRows();
  const evictable = layers.slice(countThatFits(costs, Math.max(leastCost, room - mostDemand)), idleCount);
  const allRamCosts = keepingCosts(layers.slice(idleCount), (rest) => streamingBufferBytes([...rest, ...evictable]));
  const pagedBytes = demand.inRam(demand.parallel);
  const ramCosts = takeLayers(ram, allRamCosts, pagedBytes);
  const evictableInRam = ramCosts[ramCosts.length - 1] - Math.min(...ramCosts);
  return { costs, leastCost, ramCosts, stillNeeded: Math.max(0, pagedBytes - evictableInRam) };
}

/** How many experts each cache holds when the engine is idle, and the most that the device's may grow to. */
function cacheSlots(input: PlanInput, { ram, compute }: Budgets, stillNeeded: number) {
  const { config, device, slotBytes, slabExtraBytes, options } = input;
  const geometry = expertGeometry(config);
  const experts = geometry.layers * geometry.expertsPerLayer;
  const cacheBytes = (options.cacheGb ?? Infinity) * GB;
  // Full-size slots are added only beside slots of packed size, and the VRAM cache then keeps experts packed too.
  const packedSlotBytes = slabExtraBytes ? slotBytes : undefined;
  const vramSlotBytes = deviceSlotBytes(geometry, packedSlotBytes);
  const mostVramSlots = device.sharesHostMemory ? 0 : Math.min(experts, vramSlotsIn(cacheBytes, vramSlotBytes));
  const vramSlots = Math.min(mostVramSlots, vramSlotsIn(compute.left, vramSlotBytes));
  // The slabs are fixed for the engine's life, so the RAM cache cannot give room back later.
  const keptFree = Math.max(stillNeeded, device.sharesHostMemory ? SHARE.demand * ram.left : 0);
  const forRamCache = Math.min(cacheBytes - vramSlots * (packedSlotBytes ?? geometry.expertBytes), ram.left - keptFree);
  const ramCacheSlots = device.integrated ? 0 : clamp(forRamCache / slotBytes, 0, experts - vramSlots);
  return { vramSlots, vramSlotBytes, mostVramSlots, ramCacheSlots };
}

export function takeClaims(input: PlanInput, spine: Spine): Claims {
  const { config, device, slotBytes } = input;
  const layouts = layerLayouts(config, spine);
  const [layers, core] = [layersByPriority(layouts), coreBytes(layouts, spine)];
  const budgets = openBudgets(input);
  const { ram, compute } = budgets;
  const growing = new GrowingClaims(input, budgets);
  let demand = new Demand(input);
  takeEssentials(input, demand, budgets, core);
  const firstSlots = demand.parallel >= MANY_SEQUENCES ? RING_SLOTS.most : RING_SLOTS.beforeSpine;
  growing.growWithin(ram.total, firstSlots, 1, Math.min(demand.mostContext, FIRST_SAVED_POSITIONS));

  const roomsForLayers = [compute.left, compute.left + (compute === ram ? 0 : ram.left)];
  const buffers = streamingBufferBytes(layers);
  if (compute !== ram) demand = demand.pagedWithin(compute.left - buffers, ram.left - buffers, compute.total);
  const { costs, leastCost, ramCosts, stillNeeded } = takeSpine(input, budgets, layers, demand);
  growing.growWithin(ram.left - stillNeeded, RING_SLOTS.most, MAX_SAVED_STATES, demand.mostContext);

  const { vramSlots, vramSlotBytes, mostVramSlots, ramCacheSlots } = cacheSlots(input, budgets, stillNeeded);
  ram.take('expert_cache', ramCacheSlots * slotBytes);
  const bytes = costs[costs.length - 1] + compute.left;
  const ramBytes = ramCosts[ramCosts.length - 1] + ram.left;
  compute.take('expert_cache', vramSlots * vramSlotBytes);
  if (compute !== ram) ram.take('sequences', stillNeeded);
  return {
    ...{ ...budgets, demand, roomsForLayers },
    ringSlots: growing.ringSlots,
    savedStateBytes: growing.savedStateBytes,
    reclaimableBytes: bytes - leastCost,
    room: {
      ...{ bytes, layers, costs, ramBytes, ramCosts, mostVramSlots, ramCacheSlots },
      uploads: !device.sharesHostMemory,
      coreBytes: core,
      deviceSlotBytes: vramSlotBytes,
    },
  };
}
