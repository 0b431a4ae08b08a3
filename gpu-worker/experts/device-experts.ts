// Brings experts into a discrete GPU's memory, decodes them there, and writes the VRAM cache's victims back to RAM.
//
// A raw piece goes straight to the slot that its expert runs from. A packed piece waits in the inbox, or in the VRAM cache
// if that keeps experts packed, and is decoded into that slot just before the expert runs. An expert may be any mix.
import type { LandedPiece } from '../../drive-workers/expert-supply.js';
import { BLOCKS_PER_EXPERT, type ExpertGeometry } from '../../model/expert-geometry.js';
import { Stream, type Backend, type BufferHandle, type ExpertPiece } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { DeviceChecksums } from './device-checksums.js';
import {
  deviceSlotBytes,
  DeviceSlots,
  slotOfCache,
  slotOfInbox,
  SLOTS_PER_BUFFER,
  UPLOAD_RING_SLOTS,
} from './device-slots.js';
import { PackedBlocks } from './packed-blocks.js';
import { joinCopies, type SlabCopy } from './slab-copies.js';

export { deviceSlotBytes, SLOTS_PER_BUFFER, uploadRoomBytes } from './device-slots.js';

/** Copies the start of a VRAM cache slot to a slab slot. */
export interface WriteBack {
  readonly cacheSlot: number;
  readonly slab: number;
  readonly offset: number;
  readonly bytes: number;
}

/** An expert that is about to run: the slot that it runs from, and the slot of its packed blocks, if it has any. */
export interface ReadyExpert {
  readonly job: number;
  readonly slot: number;
  readonly packedSlot: number | undefined;
}

export class DeviceExperts {
  private readonly slots: DeviceSlots;
  private readonly checksums: DeviceChecksums;
  /** By job, the ring slots of the experts that are on their way in. */
  private readonly filling = new Map<number, number>();
  /** By the slot that an expert is to run from, the inbox slot that has its packed blocks. */
  private readonly inboxes = new Map<number, number>();
  /** By slot of the inbox or of a packed cache, what is in it. */
  private readonly packed = new Map<number, PackedBlocks>();
  /** Jobs that were meant for a packed cache, but came in a full-size slab slot and so may not fit. */
  private readonly uncached = new Set<number>();
  private ringTurns = 0;
  private inboxTurns = 0;

  /** With `packedSlotBytes`, a VRAM cache slot holds a copy of a slab slot of that size. */
  constructor(
    private readonly backend: Backend,
    private readonly geometry: ExpertGeometry,
    private readonly slabs: readonly BufferHandle[],
    private readonly packedSlotBytes: number | undefined,
  ) {
    this.checksums = new DeviceChecksums(backend, geometry.blockBytes);
    this.slots = new DeviceSlots(backend, deviceSlotBytes(geometry), deviceSlotBytes(geometry, packedSlotBytes));
  }

  resizeCache(slots: number): void {
    const end = this.slots.resizeCache(slots);
    for (const slot of this.packed.keys()) if (slot >= end) this.packed.delete(slot);
  }

  /** The milliseconds that one expert's upload takes. */
  timeUpload(): number {
    const bytes = Math.min(this.packedSlotBytes ?? Infinity, this.geometry.expertBytes);
    const startedAt = performance.now();
    this.backend.copyBytes(Stream.transfer, this.slots.locate(0).buffer, 0, this.slabs[0], 0, bytes);
    drain(this.backend, Stream.transfer);
    return performance.now() - startedAt;
  }

  stage(cacheSlot: number, pieces: readonly LandedPiece[]): void {
    this.copyPieces(slotOfCache(cacheSlot), pieces, 0);
  }

  /** Gives up on the staged experts that are not in `needed` slots, and on those that a cancelled pass left half uploaded. */
  startLayer(needed: readonly (number | undefined)[]): void {
    this.filling.clear();
    this.uncached.clear();
    for (const slot of this.inboxes.keys()) if (!needed.includes(slot - SLOTS_PER_BUFFER)) this.inboxes.delete(slot);
  }

  /** Copies a job's pieces, which follow each other from `firstBlock` on, to the device on the transfer stream. */
  upload(job: number, cacheSlot: number | undefined, pieces: readonly LandedPiece[], firstBlock = 0): void {
    const isForPackedCache = this.isPackedCache(cacheSlot);
    const fits = isForPackedCache && pieces[0].inPackedSlot !== undefined;
    if (fits) this.uncached.delete(job);
    else if (isForPackedCache) this.uncached.add(job);
    this.copyPieces(fits ? slotOfCache(cacheSlot) : this.slotFor(job, cacheSlot), pieces, firstBlock);
  }

  /** Queues the decoding of whatever of these jobs is packed. Their slots stay theirs until `noteUse`. */
  unpack(jobs: readonly { readonly job: number; readonly cacheSlot?: number }[]): ReadyExpert[] {
    const experts = jobs.map(({ job, cacheSlot }) => {
      const slot = this.slotFor(job, cacheSlot);
      const isCached = this.isPackedCache(cacheSlot) && !this.uncached.has(job);
      if (isCached) this.checksums.forget(slot);
      return { job, slot, packedSlot: isCached ? slotOfCache(cacheSlot) : this.inboxes.get(slot) };
    });
    const packed = experts.flatMap((expert) => this.packedBlocksOf(expert)?.unpackJobs(this.locate(expert)) ?? []);
    if (packed.length > 0)
      this.backend.unpackEach(Stream.compute, this.checksums.damage, packed, this.geometry.blockBytes);
    return experts;
  }

  locate({ slot }: ReadyExpert): ExpertPiece {
    const { buffer, offset } = this.slots.locate(slot);
    return { buffer, offset, blocks: BLOCKS_PER_EXPERT };
  }

  /** Queues the check of the experts' blocks that were uploaded unchecked. */
  check(stream: Stream, experts: readonly ReadyExpert[]): void {
    for (const expert of experts) this.checksums.check(stream, expert.slot, this.locate(expert));
    const packed = experts.flatMap((expert) => this.packedBlocksOf(expert)?.takeCheckJobs() ?? []);
    if (packed.length > 0) this.backend.checkEach(stream, this.checksums.damage, packed);
  }

  /** Whether a check has failed since this was last asked. */
  takeDamage(): boolean {
    return this.checksums.takeDamage();
  }

  /** Call after queueing the work that reads `experts`. */
  noteUse(experts: readonly ReadyExpert[]): void {
    this.slots.noteUse(experts.flatMap(({ slot, packedSlot }) => [slot, packedSlot ?? slot]));
    for (const { job, slot } of experts) {
      this.filling.delete(job);
      this.inboxes.delete(slot);
    }
  }

  /** The copies take the link's other direction, beside the uploads. */
  writeBack(victims: readonly WriteBack[]): void {
    for (const { cacheSlot, slab, offset, bytes } of victims) {
      const place = this.slots.locate(slotOfCache(cacheSlot));
      this.backend.copyBytes(Stream.download, this.slabs[slab], offset, place.buffer, place.offset, bytes);
      this.slots.noteWriteBack(slotOfCache(cacheSlot));
    }
  }

  private isPackedCache(cacheSlot: number | undefined): cacheSlot is number {
    return this.packedSlotBytes !== undefined && cacheSlot !== undefined && cacheSlot >= 0;
  }

  private packedBlocksOf({ packedSlot }: Pick<ReadyExpert, 'packedSlot'>): PackedBlocks | undefined {
    return packedSlot === undefined ? undefined : this.packed.get(packedSlot);
  }

  /** The slot that a job's expert runs from. */
  private slotFor(job: number, cacheSlot: number | undefined): number {
    if (cacheSlot !== undefined && !this.isPackedCache(cacheSlot)) return slotOfCache(cacheSlot);
    let slot = this.filling.get(job);
    if (slot !== undefined) return slot;
    const taken = [...this.filling.values()];
    do slot = this.ringTurns++ % UPLOAD_RING_SLOTS;
    while (taken.includes(slot));
    this.filling.set(job, slot);
    return slot;
  }

  /** The inbox slot for the packed blocks of the expert that is to run from `slot`. */
  private inboxFor(slot: number): number {
    let inbox = this.inboxes.get(slot);
    if (inbox !== undefined) return inbox;
    const taken = [...this.inboxes.values()];
    if (taken.length === SLOTS_PER_BUFFER) throw new Error('too many packed experts are waiting on the device');
    do inbox = slotOfInbox(this.inboxTurns++ % SLOTS_PER_BUFFER);
    while (taken.includes(inbox));
    this.inboxes.set(slot, inbox);
    this.packed.delete(inbox);
    return inbox;
  }

  private copyPieces(slot: number, pieces: readonly LandedPiece[], firstBlock: number): void {
    const { blockBytes } = this.geometry;
    const isPackedCache = this.isPackedCache(slot - SLOTS_PER_BUFFER);
    const copies: SlabCopy[] = [];
    let block = firstBlock;
    for (const piece of pieces) {
      const target = piece.storedBytes && !isPackedCache ? this.inboxFor(slot) : slot;
      const { buffer, offset: start } = this.slots.locate(target);
      // Packed pieces keep the places that they have in a packed slab slot, so that one copy can take them all.
      const offset =
        start + ((piece.storedBytes || isPackedCache ? piece.inPackedSlot : undefined) ?? block * blockBytes);
      let bytes = piece.blocks * blockBytes;
      if (piece.storedBytes) {
        const blocks = this.packed.get(target) ?? new PackedBlocks(buffer, blockBytes);
        this.packed.set(target, blocks);
        bytes = blocks.add(block, piece, offset);
      } else this.packedBlocksOf({ packedSlot: this.inboxes.get(slot) })?.remove(block, piece.blocks);
      this.checksums.noteUpload(slot, block, piece.blocks, piece.storedBytes ? undefined : piece.unchecked);
      copies.push({ target, to: offset, slab: piece.slab, from: piece.offset, bytes });
      block += piece.blocks;
    }
    this.slots.awaitWriteBack(slot);
    for (const { target, to, slab, from, bytes } of joinCopies(copies)) {
      this.slots.awaitVacancy(target);
      this.backend.copyBytes(Stream.transfer, this.slots.locate(target).buffer, to, this.slabs[slab], from, bytes);
    }
  }
}
