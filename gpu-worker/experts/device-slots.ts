// The slots for experts in a discrete GPU's memory: their numbers, where they lie, and when they may be overwritten.
//
// The first buffer has a ring for experts that are used once, and a few staging slots (coordinator/experts/stager.ts).
// Then come the VRAM cache's buffers. The inbox, where packed pieces wait to be decoded, is made when the first arrives.
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { roundUp } from '../../support/units.js';
import { TENSOR_ALIGNMENT } from '../backend/arena.js';
import { Stream, type Backend, type BufferHandle } from '../backend/backend.js';

export const UPLOAD_RING_SLOTS = 12;
export const STAGING_SLOTS = 4;
/** The cache grows and shrinks by this many slots. */
export const SLOTS_PER_BUFFER = UPLOAD_RING_SLOTS + STAGING_SLOTS;

/** A staging slot's number among the cache's slots: they lie just before its slot 0. */
export const stagingSlot = (index: number): number => -1 - index;
export const slotOfCache = (cacheSlot: number): number => SLOTS_PER_BUFFER + cacheSlot;
export const slotOfInbox = (index: number): number => -1 - index;

/** Of a decoded expert; or of one in the VRAM cache, which keeps it packed if it is given the size of a packed slab slot. */
export const deviceSlotBytes = (geometry: ExpertGeometry, packedSlotBytes?: number): number =>
  roundUp(packedSlotBytes ?? geometry.expertBytes, TENSOR_ALIGNMENT);

/** The device memory that uploads need beside the cache. */
export const uploadRoomBytes = (geometry: ExpertGeometry, keepsPacked: boolean): number =>
  (keepsPacked ? 2 : 1) * SLOTS_PER_BUFFER * deviceSlotBytes(geometry);

export interface DevicePlace {
  readonly buffer: BufferHandle;
  readonly offset: number;
}

export class DeviceSlots {
  private readonly buffers: BufferHandle[];
  private inbox: BufferHandle | undefined;
  /** Per slot, the compute mark after which it may be overwritten. */
  private readonly lastUse = new Map<number, number>();
  /** Per slot that is being written back, the download mark at which that is over. */
  private readonly writeBacks = new Map<number, number>();

  constructor(
    private readonly backend: Backend,
    private readonly slotBytes: number,
    private readonly cacheSlotBytes: number,
  ) {
    this.buffers = [backend.allocate(SLOTS_PER_BUFFER * slotBytes)];
  }

  /** Returns the number of the first slot that is no longer there. */
  resizeCache(slots: number): number {
    const buffers = 1 + Math.ceil(slots / SLOTS_PER_BUFFER);
    for (const buffer of this.buffers.splice(buffers)) this.backend.free(buffer);
    while (this.buffers.length < buffers)
      this.buffers.push(this.backend.allocate(SLOTS_PER_BUFFER * this.cacheSlotBytes));
    return buffers * SLOTS_PER_BUFFER;
  }

  locate(slot: number): DevicePlace {
    if (slot < 0) {
      this.inbox ??= this.backend.allocate(SLOTS_PER_BUFFER * this.slotBytes);
      return { buffer: this.inbox, offset: (-1 - slot) * this.slotBytes };
    }
    const bytes = slot < SLOTS_PER_BUFFER ? this.slotBytes : this.cacheSlotBytes;
    return { buffer: this.buffers[Math.floor(slot / SLOTS_PER_BUFFER)], offset: (slot % SLOTS_PER_BUFFER) * bytes };
  }

  /** Call after queueing, on the compute stream, the work that reads `slots`. */
  noteUse(slots: Iterable<number>): void {
    const mark = this.backend.mark(Stream.compute);
    for (const slot of slots) this.lastUse.set(slot, mark);
  }

  /** Call after queueing, on the download stream, the copy out of `slot`. */
  noteWriteBack(slot: number): void {
    this.writeBacks.set(slot, this.backend.mark(Stream.download));
  }

  /** Holds later uploads back, and with them what is decoded from them, until `slot` has been written back. */
  awaitWriteBack(slot: number): void {
    const mark = this.writeBacks.get(slot);
    if (mark !== undefined) this.backend.holdUntil(Stream.transfer, mark, Stream.download);
    this.writeBacks.delete(slot);
  }

  /** Holds later uploads back until no kernel reads `slot` any more. */
  awaitVacancy(slot: number): void {
    this.backend.holdUntil(Stream.transfer, this.lastUse.get(slot) ?? 0);
  }
}
