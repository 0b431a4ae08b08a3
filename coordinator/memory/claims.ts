// Takes the claims on memory from their budgets, in order: what the engine cannot run without, the spine's layers,
// more room for reads and saved states, and last the expert caches.
import { stateBytes, stateShape } from '../../gpu-worker/models/k3/state-shape.js';
import type { Spine } from '../../model/types.js';
import { sum } from '../../support/units.js';
import { MAX_SAVED_STATES } from '../saved-state/store.js';
import { openBudgets, wholeWithin, type Budget } from './budget.js';
import { takeCaches } from './cache-claims.js';
import { divideAmong, type DeviceClaims } from './device-claims.js';
import type { PlanInput } from './plan-input.js';
import type { SharedRoom } from './residency.js';
import { takeSpine } from './spine-claims.js';
import { streamingBufferBytes } from './spine-fit.js';

const GB = 1e9;
/** Node, its threads, the tokenizer and a backend's scratch; a GPU's driver and staging take more. */
const RUNTIME_BYTES = { shared: 0.35 * GB, discrete: 1.2 * GB };
/** What the runtime still grows by, in a process that already exceeds RUNTIME_BYTES. */
const GROWTH_BYTES = 0.15 * GB;
/** For each device after the first: its thread, its driver's staging, and the rows that are handed over. */
const FURTHER_DEVICE_BYTES = 0.5 * GB;
/** Shares of the RAM that the spine leaves. */
const SHARE = { ring: 0.05, savedStates: 0.1 };
/** Up to `beforeSpine` slots outrank the spine, since with fewer the drives would stand idle. */
const RING_SLOTS = { least: 8, beforeSpine: 64, most: 256 };
/** With this many, all slots outrank the spine: the drives go on reading into them while the link carries states. */
const MANY_SEQUENCES = 32;
/** One saved state of this length outranks the spine too, since it spares a long conversation whole sweeps. */
const FIRST_SAVED_POSITIONS = 65_536;

export interface Claims {
  readonly ram: Budget;
  readonly deviceOf: readonly number[];
  /** Slab slots for reads, beside those of the RAM cache. */
  readonly ringSlots: number;
  readonly savedStateBytes: number;
  readonly room: SharedRoom;
  /** The memory that there was for layers: on the devices, and on them and in RAM together. */
  readonly roomsForLayers: readonly number[];
}

function takeRuntime({ device, moreDevices = [], host, slabExtraBytes = 0 }: PlanInput, ram: Budget): void {
  const runtime = RUNTIME_BYTES[device.sharesHostMemory ? 'shared' : 'discrete'];
  ram.take('runtime', Math.max(runtime, host.resident + GROWTH_BYTES) + moreDevices.length * FURTHER_DEVICE_BYTES);
  ram.take('slabs', slabExtraBytes);
}

/** The slots for reads and the saved states, which take a little before the spine and the rest of their share after it. */
class GrowingClaims {
  ringSlots = 0;
  savedStateBytes = 0;

  constructor(
    private readonly input: PlanInput,
    private readonly ram: Budget,
  ) {}

  /** Grows each claim to its share of `bytes`, up to `mostSlots` and to `states` states of `positions`. */
  growWithin(bytes: number, mostSlots: number, states: number, positions: number): void {
    const { config, drafts, options, slotBytes } = this.input;
    const keepsStates = options.reuseState === true || options.stateDir !== undefined;
    const mostSaved = keepsStates ? states * stateBytes(stateShape(config, drafts.drafterCacheWidths), positions) : 0;
    const slots = wholeWithin((SHARE.ring * bytes) / slotBytes, Math.max(RING_SLOTS.least, this.ringSlots), mostSlots);
    const saved = wholeWithin(SHARE.savedStates * bytes, this.savedStateBytes, mostSaved);
    this.ram.take('slabs', (slots - this.ringSlots) * slotBytes);
    this.ram.take('saved_state', saved - this.savedStateBytes);
    [this.ringSlots, this.savedStateBytes] = [slots, saved];
  }
}

/** Pages as many sequences as the tightest device wants, as far as RAM has room. A sequence is paged on all or none. */
function withPaging(devices: readonly DeviceClaims[], ram: Budget): readonly DeviceClaims[] {
  const buffers = devices.map(({ layers }) => streamingBufferBytes(layers));
  const wanted = devices.map(({ demand, budget }, at) => demand.wantsPaged(budget.left - buffers[at], budget.total));
  const fitting = Math.floor((ram.left - sum(buffers)) / sum(devices.map(({ demand }) => demand.sizes.pagedBytes)));
  const paged = Math.min(Math.max(...wanted), fitting, devices[0].demand.parallel - 1);
  return paged > 0 ? devices.map((device) => ({ ...device, demand: device.demand.withPaged(paged) })) : devices;
}

export function takeClaims(input: PlanInput, spine: Spine): Claims {
  const { ram, compute } = openBudgets(input);
  const hasVram = compute[0] !== ram;
  takeRuntime(input, ram);
  const division = divideAmong(compute, input, spine);
  const { parallel, mostContext, outputRows } = division.devices[0].demand;
  // The samplers read a copy of the logits, which is a gigabyte for hundreds of sequences with drafts.
  if (input.options.throughput) ram.take('workspace', 4 * outputRows * input.config.vocabulary);
  const growing = new GrowingClaims(input, ram);
  const firstSlots = parallel >= MANY_SEQUENCES ? RING_SLOTS.most : RING_SLOTS.beforeSpine;
  growing.growWithin(ram.total, firstSlots, 1, Math.min(mostContext, FIRST_SAVED_POSITIONS));

  const onDevices = sum(compute.map(({ left }) => left));
  const roomsForLayers = [onDevices, onDevices + (hasVram ? ram.left : 0)];
  const paging = hasVram ? withPaging(division.devices, ram) : division.devices;
  const spineClaims = takeSpine(input, ram, { ...division, devices: paging });
  growing.growWithin(ram.left - spineClaims.stillNeeded, RING_SLOTS.most, MAX_SAVED_STATES, mostContext);

  const room = takeCaches(input, ram, spineClaims);
  const { ringSlots, savedStateBytes } = growing;
  return { ram, deviceOf: division.deviceOf, ringSlots, savedStateBytes, room, roomsForLayers };
}
