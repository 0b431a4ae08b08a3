// What lies where at one moment. Nothing is set aside for long contexts, wide passes or many sequences. They take their
// room from the device's expert cache first, and then from the spine's layers, which stream from the drives until the
// room is free again.
import { SLOTS_PER_BUFFER } from '../../gpu-worker/experts/device-experts.js';
import type { Tier } from '../../gpu-worker/weights/stage-stream.js';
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

export interface Residency {
  readonly tiers: readonly Tier[];
  readonly vramCacheSlots: number;
  readonly ramCacheSlots: number;
  readonly spine: SpineTraffic;
}

/** The part of the device's memory that its layers and its expert cache share with sequences and passes. */
export interface SharedRoom {
  readonly bytes: number;
  readonly uploads: boolean;
  /** In the order in which they are kept. */
  readonly layers: readonly LayerSize[];
  /** Entry n is the memory that n layers on the device take. It ends at the number that are there when idle. */
  readonly costs: readonly number[];
  /** The same two for the RAM beside a discrete GPU, which the layers after those share with paged sequences. */
  readonly ramBytes: number;
  readonly ramCosts: readonly number[];
  readonly coreBytes: number;
  readonly deviceSlotBytes: number;
  readonly mostVramSlots: number;
  readonly ramCacheSlots: number;
}

/** The VRAM cache grows and shrinks by whole buffers. */
export const vramSlotsIn = (bytes: number, deviceSlotBytes: number): number =>
  SLOTS_PER_BUFFER * Math.max(0, Math.floor(bytes / deviceSlotBytes / SLOTS_PER_BUFFER));

/** When sequences and the pass take `demand` bytes of the device's room, and `ramDemand` of the RAM beside it. */
export function residencyIn(room: SharedRoom, demand: number, ramDemand: number): Residency {
  const { layers, costs, uploads } = room;
  const [count, idleCount] = [countThatFits(costs, room.bytes - demand), costs.length - 1];
  const layersInRam = countThatFits(room.ramCosts, room.ramBytes - ramDemand);
  const onDevice = layers.slice(0, count);
  const inRam = layers.slice(idleCount, idleCount + layersInRam);
  const onDisk = [...layers.slice(count, idleCount), ...layers.slice(idleCount + layersInRam)];

  const tiers = layers.map((): Tier => 'disk');
  for (const { layer } of onDevice) tiers[layer] = uploads ? 'vram' : 'ram';
  for (const { layer } of inRam) tiers[layer] = 'ram';
  const [readBytes, forCache] = [streamedBytes(onDisk), room.bytes - demand - costs[count]];
  return {
    tiers,
    vramCacheSlots: Math.min(room.mostVramSlots, vramSlotsIn(forCache, room.deviceSlotBytes)),
    ramCacheSlots: room.ramCacheSlots,
    spine: {
      bytes: room.coreBytes + keptBytes([...onDevice, ...inRam]) + readBytes,
      uploadedBytes: uploads ? keptBytes(inRam) + readBytes : 0,
      readBytes,
    },
  };
}
