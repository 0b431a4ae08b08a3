// Gives the expert caches the memory that everything else leaves: first each device's, then the one in RAM.
import type { ElasticSlabs } from '../../drive-workers/expert-supply.js';
import { deviceSlotBytes } from '../../gpu-worker/experts/device-slots.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { sum } from '../../support/units.js';
import { wholeWithin, type Budget } from './budget.js';
import type { PlanInput } from './plan-input.js';
import { vramSlotsIn, type DeviceRoom, type SharedRoom } from './residency.js';
import { roomOf, type LoadedDevice, type SpineClaims } from './spine-claims.js';

const GB = 1e9;
/** Where the device computes in RAM the cache cannot shrink, so it leaves this share free for sequences and passes. */
const SHARE_KEPT_FREE = 0.1;
/** The RAM cache grows and shrinks by whole slabs, so they are small. */
const ELASTIC = { slabBytes: 1 * GB, leastSlabs: 16 };

const allowedBytes = ({ options }: PlanInput): number => (options.cacheGb ?? Infinity) * GB;

/** `--cache-gb` is shared among the devices by their numbers of routed layers. */
function mostVramSlots(input: PlanInput, { layers }: LoadedDevice, slotBytes: number): number {
  const geometry = expertGeometry(input.config);
  const routed = layers.filter(({ layer }) => layer >= geometry.firstLayer).length;
  if (input.device.sharesHostMemory || routed === 0) return 0;
  const allowed = vramSlotsIn(allowedBytes(input) * (routed / geometry.layers), slotBytes);
  return Math.min(routed * geometry.expertsPerLayer, allowed);
}

function elasticSlabsFor(slots: number, slotBytes: number): ElasticSlabs {
  const slotsEach = Math.max(1, Math.floor(Math.min(slots / ELASTIC.leastSlabs, ELASTIC.slabBytes / slotBytes)));
  return { count: Math.floor(slots / slotsEach), slotsEach };
}

/** The RAM cache has at most `mostSlots`. The part of it whose room paged sequences may want is elastic. */
function takeRamCache({ device, slotBytes }: PlanInput, ram: Budget, spine: SpineClaims, mostSlots: number) {
  const { pagedBytes, stillNeeded, ramCosts } = spine;
  const slotsIn = (bytes: number): number => (device.integrated ? 0 : wholeWithin(bytes / slotBytes, 0, mostSlots));
  const keptFree = Math.max(stillNeeded, pagedBytes, device.sharesHostMemory ? SHARE_KEPT_FREE * ram.left : 0);
  const ramCacheSlots = slotsIn(ram.left - keptFree);
  const elasticSlabs = elasticSlabsFor(pagedBytes > 0 ? slotsIn(ram.left) - ramCacheSlots : 0, slotBytes);
  ram.take('expert_cache', ramCacheSlots * slotBytes);
  const ramBytes = ramCosts[ramCosts.length - 1] + ram.left;
  ram.take('sequences', Math.min(pagedBytes, ram.left));
  return { ramBytes, ramCosts, ramSlotBytes: slotBytes, ramCacheSlots, elasticSlabs };
}

export function takeCaches(input: PlanInput, ram: Budget, spine: SpineClaims): SharedRoom {
  const { config, slotBytes, slabExtraBytes } = input;
  const geometry = expertGeometry(config);
  // Full-size slots are added only beside slots of packed size, and the VRAM cache then keeps experts packed too.
  const packedSlotBytes = slabExtraBytes ? slotBytes : undefined;
  const vramSlotBytes = deviceSlotBytes(geometry, packedSlotBytes);
  const most = spine.devices.map((device) => mostVramSlots(input, device, vramSlotBytes));
  const idle = spine.devices.map(({ budget }, at) => Math.min(most[at], vramSlotsIn(budget.left, vramSlotBytes)));

  const allowedInRam = allowedBytes(input) - sum(idle) * (packedSlotBytes ?? geometry.expertBytes);
  const uncached = geometry.layers * geometry.expertsPerLayer - sum(idle);
  const inRam = takeRamCache(input, ram, spine, wholeWithin(allowedInRam / slotBytes, 0, uncached));

  // Evicting a layer can free more than a pass needs. A VRAM cache grows into that as far as `--cache-gb` allows.
  const mostInRam = (inRam.ramCacheSlots + inRam.elasticSlabs.count * inRam.elasticSlabs.slotsEach) * slotBytes;
  const growth = vramSlotsIn((allowedInRam - mostInRam) / spine.devices.length, vramSlotBytes);
  const devices = spine.devices.map((device, at): DeviceRoom => {
    const bytes = roomOf(device);
    device.budget.take('expert_cache', idle[at] * vramSlotBytes);
    return {
      ...device,
      bytes,
      reclaimableBytes: bytes - device.leastCost,
      mostVramSlots: Math.min(most[at], idle[at] + growth),
    };
  });
  return { ...inRam, devices, vramSlotBytes, spilled: spine.spilled, uploads: !input.device.sharesHostMemory };
}
