// What lies where at one moment. Nothing is set aside for long contexts, wide passes or many sequences. They take their
// room from the expert caches first, and then from the spine's layers, which stream from the drives until the
// room is free again.
import type { ElasticSlabs } from '../../drive-workers/expert-supply.js';
import { SLOTS_PER_BUFFER } from '../../gpu-worker/experts/device-experts.js';
import type { Tier } from '../../gpu-worker/weights/stage-stream.js';
import { sum } from '../../support/units.js';
import type { LoadedDevice } from './spine-claims.js';
import { countThatFits, keptBytes, streamedBytes, type LayerSize } from './spine-fit.js';

/** Bytes of the spine in each pass, packed or not. */
export interface SpineTraffic {
  /** All that the device multiplies, with the head and the routers. */
  readonly bytes: number;
  /** Over the link to the device: the layers in RAM and on disk. It is 0 where the device works in host memory. */
  readonly uploadedBytes: number;
  /** From the drives. */
  readonly readBytes: number;
}

export function totalTraffic(parts: readonly SpineTraffic[]): SpineTraffic {
  const total = (key: keyof SpineTraffic): number => sum(parts.map((part) => part[key]));
  return { bytes: total('bytes'), uploadedBytes: total('uploadedBytes'), readBytes: total('readBytes') };
}

export interface DeviceResidency {
  readonly vramCacheSlots: number;
  readonly spine: SpineTraffic;
}

/** Its slots and traffic are the totals of all devices. */
export interface Residency extends DeviceResidency {
  /** By layer, where it lies for its own device. */
  readonly tiers: readonly Tier[];
  readonly ramCacheSlots: number;
  readonly devices: readonly DeviceResidency[];
}

export interface DeviceRoom extends LoadedDevice {
  /** The part of its memory that its layers and its expert cache share with sequences and passes. */
  readonly bytes: number;
  /** The most of that which sequences and a pass can be given. */
  readonly reclaimableBytes: number;
  readonly mostVramSlots: number;
}

export interface SharedRoom {
  readonly devices: readonly DeviceRoom[];
  readonly uploads: boolean;
  /** The layers that no device has room for, in the order in which RAM keeps them. */
  readonly spilled: readonly LayerSize[];
  /** The RAM beside discrete GPUs that those share with paged sequences and elastic slabs, and at entry n what n of them take. */
  readonly ramBytes: number;
  readonly ramCosts: readonly number[];
  readonly vramSlotBytes: number;
  readonly ramSlotBytes: number;
  /** Those that the RAM cache has at all times. */
  readonly ramCacheSlots: number;
  readonly elasticSlabs: ElasticSlabs;
}

/** The VRAM cache grows and shrinks by whole buffers. */
export const vramSlotsIn = (bytes: number, deviceSlotBytes: number): number =>
  SLOTS_PER_BUFFER * Math.max(0, Math.floor(bytes / deviceSlotBytes / SLOTS_PER_BUFFER));

/** When sequences and the pass take `demands` of the devices' rooms, and `ramDemand` of the RAM beside them. */
export function residencyIn(room: SharedRoom, demands: readonly number[], ramDemand: number): Residency {
  const { uploads, ramCosts, elasticSlabs } = room;
  const inRam = new Set(room.spilled.slice(0, countThatFits(ramCosts, room.ramBytes - ramDemand)));
  const forSlabs = Math.max(0, room.ramBytes - ramDemand - ramCosts[inRam.size]);
  const slabs = Math.min(elasticSlabs.count, Math.floor(forSlabs / room.ramSlotBytes / elasticSlabs.slotsEach));
  const tiers = room.devices.flatMap(({ layers }) => layers.map((): Tier => 'disk'));
  const devices = room.devices.map((device, at): DeviceResidency => {
    const free = device.bytes - Math.min(device.reclaimableBytes, demands[at]);
    const count = countThatFits(device.costs, free);
    const [resident, streamed] = [device.layers.slice(0, count), device.layers.slice(count)];
    const fromRam = streamed.filter((layer) => inRam.has(layer));
    for (const { layer } of resident) tiers[layer] = uploads ? 'vram' : 'ram';
    for (const { layer } of fromRam) tiers[layer] = 'ram';
    const readBytes = streamedBytes(streamed.filter((layer) => !inRam.has(layer)));
    return {
      vramCacheSlots: Math.min(device.mostVramSlots, vramSlotsIn(free - device.costs[count], room.vramSlotBytes)),
      spine: {
        bytes: device.coreBytes + keptBytes([...resident, ...fromRam]) + readBytes,
        uploadedBytes: uploads ? keptBytes(fromRam) + readBytes : 0,
        readBytes,
      },
    };
  });
  return {
    tiers,
    vramCacheSlots: sum(devices.map(({ vramCacheSlots }) => vramCacheSlots)),
    ramCacheSlots: room.ramCacheSlots + slabs * elasticSlabs.slotsEach,
    spine: totalTraffic(devices.map(({ spine }) => spine)),
    devices,
  };
}
