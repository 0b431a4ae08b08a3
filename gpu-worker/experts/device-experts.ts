// The slots for experts in a discrete GPU's memory, and the uploads into them. There is a ring for experts that are
// used once, a few staging slots (coordinator/experts/stager.ts), and the VRAM cache. Every one holds its expert
// decoded; packed pieces pass through packed-inbox.ts.
import type { LandedPiece } from '../../drive-workers/expert-supply.js';
import { BLOCKS_PER_EXPERT, type ExpertGeometry } from '../../model/expert-geometry.js';
import { roundUp } from '../../support/units.js';
import { TENSOR_ALIGNMENT } from '../backend/arena.js';
import { Stream, type Backend, type BufferHandle, type ExpertPiece } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { DeviceChecksums } from './device-checksums.js';
import { PackedInbox } from './packed-inbox.js';

export const UPLOAD_RING_SLOTS = 12;
const STAGING_SLOTS = 4;
/** The ring and the staging slots share a buffer, and the cache grows and shrinks by as many slots. */
export const SLOTS_PER_BUFFER = UPLOAD_RING_SLOTS + STAGING_SLOTS;
/** About how long the PCIe link is idle between two layers. */
const GAP_MS = 1;

/** An expert that is uploaded before its layer's routes are known. */
export interface StagedExpert {
  readonly cacheSlot: number;
  readonly pieces: readonly LandedPiece[];
}

/** A staging slot's number among the cache's slots: they lie just before its slot 0. */
export const stagingSlot = (index: number): number => -1 - index;

export const deviceSlotBytes = (geometry: ExpertGeometry): number => roundUp(geometry.expertBytes, TENSOR_ALIGNMENT);

/** The device memory that uploads need beside the cache: the ring and the staging slots, and an inbox for packed experts. */
export const uploadRoomBytes = (geometry: ExpertGeometry, keepsPacked: boolean): number =>
  (keepsPacked ? 2 : 1) * SLOTS_PER_BUFFER * deviceSlotBytes(geometry);

/** Numbers the inbox's slots apart from the others. */
const inboxSlot = (index: number): number => -1 - index;
const isStaging = (slot: number): boolean => slot >= UPLOAD_RING_SLOTS && slot < SLOTS_PER_BUFFER;

interface UploadTarget {
  /** The slot that is overwritten. */
  readonly room: number;
  readonly buffer: BufferHandle;
  readonly offset: number;
  readonly bytes: number;
}

export class DeviceExperts {
  /** The first buffer has the ring and the staging slots, and the others the cache. */
  private readonly buffers: BufferHandle[] = [];
  /** Per slot, the compute mark after which it may be overwritten. */
  private readonly lastUse = new Map<number, number>();
  /** By job, the slots of the experts that are on their way in. */
  private readonly filling = new Map<number, number>();
  private readonly checksums: DeviceChecksums;
  /** Made when the first packed piece comes. */
  private inbox: PackedInbox | undefined;
  private uploads = 0;

  constructor(
    private readonly backend: Backend,
    private readonly geometry: ExpertGeometry,
    private readonly slabs: readonly BufferHandle[],
  ) {
    this.checksums = new DeviceChecksums(backend, geometry.blockBytes);
    this.resizeCache(0);
  }

  resizeCache(slots: number): void {
    const buffers = 1 + Math.ceil(slots / SLOTS_PER_BUFFER);
    for (const buffer of this.buffers.splice(buffers)) this.backend.free(buffer);
    while (this.buffers.length < buffers) {
      this.buffers.push(this.backend.allocate(SLOTS_PER_BUFFER * deviceSlotBytes(this.geometry)));
    }
  }

  /** Times an upload, and returns how many would fit between two layers. */
  measureStagingRoom(): number {
    const times = Array.from({ length: STAGING_SLOTS }, () => {
      const startedAt = performance.now();
      this.upload(0, [{ slab: 0, offset: 0, blocks: BLOCKS_PER_EXPERT }]);
      drain(this.backend, Stream.transfer);
      return performance.now() - startedAt;
    });
    return Math.min(STAGING_SLOTS, Math.round(GAP_MS / Math.min(...times)));
  }

  stage({ cacheSlot, pieces }: StagedExpert): void {
    this.upload(SLOTS_PER_BUFFER + cacheSlot, pieces);
  }

  /** Gives up on the experts that a cancelled pass left half uploaded. */
  startLayer(): void {
    this.filling.clear();
    this.inbox?.release((slot) => !isStaging(slot));
  }

  /** The slot that a job's expert is in or will be uploaded to. It stays the job's until `noteUse`. */
  slotFor(job: number, cacheSlot: number | undefined): number {
    if (cacheSlot !== undefined) return SLOTS_PER_BUFFER + cacheSlot;
    let slot = this.filling.get(job);
    if (slot !== undefined) return slot;
    const taken = [...this.filling.values()];
    do slot = this.uploads++ % UPLOAD_RING_SLOTS;
    while (taken.includes(slot));
    this.filling.set(job, slot);
    return slot;
  }

  /** Copies the pieces, which follow each other from `firstBlock` on, to the device on the transfer stream. */
  upload(slot: number, pieces: readonly LandedPiece[], firstBlock = 0): void {
    let block = firstBlock;
    let awaited: number | undefined;
    for (const piece of pieces) {
      const { room, buffer, offset, bytes } = this.admit(slot, block, piece);
      if (room !== awaited) this.backend.holdUntil(Stream.transfer, this.lastUse.get(room) ?? 0);
      awaited = room;
      this.backend.copyBytes(Stream.transfer, buffer, offset, this.slabs[piece.slab], piece.offset, bytes);
      block += piece.blocks;
    }
  }

  /** Queues the decoding of whatever was uploaded packed, and returns where the whole expert will then lie. */
  unpack(slot: number): ExpertPiece {
    const place = this.locate(slot);
    this.inbox?.unpack(slot, place);
    return place;
  }

  /** Queues the check of the blocks in `slot` that were uploaded unchecked. */
  check(stream: Stream, slot: number): void {
    this.checksums.check(stream, slot, this.locate(slot));
    this.inbox?.check(stream, slot);
  }

  /** Whether a check has failed since this was last asked. */
  takeDamage(): boolean {
    return this.checksums.takeDamage();
  }

  /** Call after queueing the work that reads `slots`. */
  noteUse(slots: readonly number[]): void {
    const mark = this.backend.mark(Stream.compute);
    for (const slot of slots) {
      this.lastUse.set(slot, mark);
      const index = this.inbox?.indexOf(slot);
      if (index !== undefined) this.lastUse.set(inboxSlot(index), mark);
    }
    this.inbox?.release((slot) => slots.includes(slot));
    for (const [job, slot] of this.filling) if (slots.includes(slot)) this.filling.delete(job);
  }

  /** Notes a piece that is bound for `slot`, and returns where to copy it: that slot, or one of the inbox's. */
  private admit(slot: number, firstBlock: number, piece: LandedPiece): UploadTarget {
    const { blockBytes } = this.geometry;
    this.checksums.noteUpload(slot, firstBlock, piece.blocks, piece.storedBytes ? undefined : piece.unchecked);
    if (piece.storedBytes) {
      const shape = { slots: SLOTS_PER_BUFFER, slotBytes: deviceSlotBytes(this.geometry), blockBytes };
      this.inbox ??= new PackedInbox(this.backend, shape, this.checksums.damage);
      const { index, offset, bytes } = this.inbox.admit(slot, firstBlock, piece);
      return { room: inboxSlot(index), buffer: this.inbox.buffer, offset, bytes };
    }
    this.inbox?.supersede(slot, firstBlock, piece.blocks);
    const { buffer, offset } = this.locate(slot);
    return { room: slot, buffer, offset: offset + firstBlock * blockBytes, bytes: piece.blocks * blockBytes };
  }

  private locate(slot: number): ExpertPiece {
    return {
      buffer: this.buffers[Math.floor(slot / SLOTS_PER_BUFFER)],
      offset: (slot % SLOTS_PER_BUFFER) * deviceSlotBytes(this.geometry),
      blocks: BLOCKS_PER_EXPERT,
    };
  }
}
