// Room for experts in the memory of a device that cannot read the slabs: an upload ring, a few slots for the next
// layer's likely experts, and the VRAM cache.
import type { LandedPiece } from '../../drive-workers/expert-supply.js';
import { BLOCKS_PER_EXPERT, type ExpertGeometry } from '../../model/expert-geometry.js';
import { roundUp } from '../../support/units.js';
import { TENSOR_ALIGNMENT } from '../backend/arena.js';
import { Stream, type Backend, type BufferHandle, type ExpertPiece, type Tensor } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { matrix } from '../backend/tensor.js';

export const UPLOAD_RING_SLOTS = 12;
const STAGING_SLOTS = 4;
/** The ring and the staging slots share a buffer, and the cache grows and shrinks by as many slots. */
export const SLOTS_PER_BUFFER = UPLOAD_RING_SLOTS + STAGING_SLOTS;
/** About how long the link is idle between two layers. */
const GAP_MS = 1;

/** An expert that is uploaded before its layer's routes are known. */
export interface StagedExpert {
  readonly cacheSlot: number;
  readonly pieces: readonly LandedPiece[];
}

/** The staging slots lie just before the cache's first. */
export const stagingSlot = (index: number): number => -1 - index;

export const deviceSlotBytes = (geometry: ExpertGeometry): number => roundUp(geometry.expertBytes, TENSOR_ALIGNMENT);

export class DeviceExperts {
  /** The ring and the staging slots, then the cache. */
  private readonly buffers: BufferHandle[] = [];
  /** Per slot, the compute mark after which it may be overwritten. */
  private readonly lastUse: (number | undefined)[] = [];
  /** By job, the slots of the experts that are on their way in. */
  private readonly filling = new Map<number, number>();
  /** Set by the device when an uploaded expert fails its checksums. */
  private readonly damage: Tensor;
  private uploads = 0;

  constructor(
    private readonly backend: Backend,
    private readonly geometry: ExpertGeometry,
    private readonly slabs: readonly BufferHandle[],
  ) {
    this.damage = matrix(backend.allocate(TENSOR_ALIGNMENT), 0, 1, 1);
    this.clearDamage();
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

  /** Gathers the pieces on the transfer stream. */
  upload(slot: number, pieces: readonly LandedPiece[], firstBlock = 0): void {
    this.backend.holdUntil(Stream.transfer, this.lastUse[slot] ?? 0);
    const { buffer, offset } = this.locate(slot);
    let filled = firstBlock * this.geometry.blockBytes;
    for (const piece of pieces) {
      const bytes = piece.blocks * this.geometry.blockBytes;
      this.backend.copyBytes(Stream.transfer, buffer, offset + filled, this.slabs[piece.slab], piece.offset, bytes);
      filled += bytes;
    }
  }

  /** Nothing waits for the verdict until `takeDamage`. */
  check(stream: Stream, slot: number, checksums: Uint32Array): void {
    const { buffer, offset } = this.locate(slot);
    this.backend.checkBlocks(stream, this.damage, buffer, offset, this.geometry.blockBytes, checksums);
  }

  /** Whether a check has failed since this was last asked. */
  takeDamage(): boolean {
    const flag = new Float32Array(1);
    drain(this.backend, Stream.transfer);
    this.backend.read(this.damage.buffer, 0, flag);
    if (flag[0] !== 0) this.clearDamage();
    return flag[0] !== 0;
  }

  locate(slot: number): ExpertPiece {
    return {
      buffer: this.buffers[Math.floor(slot / SLOTS_PER_BUFFER)],
      offset: (slot % SLOTS_PER_BUFFER) * deviceSlotBytes(this.geometry),
      blocks: BLOCKS_PER_EXPERT,
    };
  }

  /** Call after queueing the work that reads `slots`. */
  noteUse(slots: readonly number[]): void {
    const mark = this.backend.mark(Stream.compute);
    for (const slot of slots) this.lastUse[slot] = mark;
    for (const [job, slot] of this.filling) if (slots.includes(slot)) this.filling.delete(job);
  }

  private clearDamage(): void {
    this.backend.fill(this.damage, 0);
    drain(this.backend);
  }
}
