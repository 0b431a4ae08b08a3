// The interface through which the coordinator gets experts, and a streamed spine, from the drives. supply.ts implements it.
import type { Priority } from './dispatch/dispatcher.js';
import type { SpineCopy } from './holder.js';

/** A run of an expert's blocks, lying together in a slab. */
export interface LandedPiece {
  readonly slab: number;
  /** From the start of `ExpertSupply.slabs[slab]`; a multiple of 4. */
  readonly offset: number;
  readonly blocks: number;
  /** The CRC32C of each block, if the reading thread has left it to the caller to check them. */
  readonly unchecked?: readonly number[];
  /** Set if the blocks are still packed: the length of each. One of a whole block's length is raw. */
  readonly storedBytes?: readonly number[];
  /** Set in a slot of packed size: how far into that slot the piece starts. */
  readonly inPackedSlot?: number;
}

/** A piece that has landed, while the rest of its expert may not have. */
export type OnPiece = (piece: LandedPiece, firstBlock: number) => void;

export interface ExpertRead {
  /**
   * The pieces in block order. Rejects with a UserError when no holder is left; never settles once released.
   * A prefetch may lose its slot even after it has landed, so promote it first, and then ask for this.
   */
  readonly landed: Promise<readonly LandedPiece[]>;
  /** The same pieces once they have landed, without waiting for a promise. */
  piecesNow(): readonly LandedPiece[] | undefined;
  /**
   * Reports each piece that lands from now on, and reads what is left in pieces of about `pieceBytes`. The reports end
   * at the first fault, and may be trusted only if they come to cover the whole expert.
   */
  follow(pieceBytes: number, onPiece: OnPiece): void;
  /** False if it lies in one of the few full-size slots, which other reads may be waiting for. */
  isCacheable(): boolean;
  /** Turns a prefetch into a demand read. */
  promote(): void;
  /** Cancels what has not started, and frees the slot once no read touches it. The RAM cache is reads not yet released. */
  release(): void;
}

/** A slot that the caller fills itself. */
export interface BorrowedSlot {
  readonly slab: number;
  readonly offset: number;
  release(): void;
}

/** One of the spine's matrices, as its holders number it. */
export interface SpineMatrix {
  readonly matrix: number;
  /** For messages. */
  readonly name: string;
  readonly bytes: number;
}

/**
 * A place in shared memory. Reads are fastest if `offset` and the matrix's offset in its file are the same modulo
 * 16 KiB. The rest of the 16 KiB pages at both ends may be overwritten.
 */
export interface SpineTarget {
  /** As `share` returned it. */
  readonly memory: number;
  readonly offset: number;
}

export interface SpineRead {
  /** Rejects with a UserError when no holder is left, or with BufferLost. Never settles once released. */
  readonly landed: Promise<void>;
  promote(): void;
  /** Cancels what has not started. Resolves once nothing writes to the target any more, or rejects with BufferLost. */
  release(): Promise<void>;
}

export interface DriveStatus {
  readonly path: string;
  readonly healthy: boolean;
  /** Whether its reads are checked against checksums. */
  readonly verified: boolean;
  readonly direct: boolean;
  /** Bytes a second: the given or measured rate (0 when unknown), and the live estimate. */
  readonly ceiling: number;
  readonly rate: number;
  /** Totals since the start. */
  readonly bytes: number;
  readonly reads: number;
  readonly errors: number;
}

/** One finished read of some of an expert's blocks. Times are `performance.now()` milliseconds. */
export interface DriveRead {
  readonly drive: number;
  readonly layer: number;
  readonly expert: number;
  readonly bytes: number;
  readonly issuedAt: number;
  readonly endedAt: number;
  readonly failed: boolean;
}

export interface ExpertSupply {
  /** Aligned views of SharedArrayBuffers: the fixed ones, then the elastic ones in use. A page costs memory once it is used. */
  readonly slabs: readonly Uint8Array[];
  /**
   * Has reads use the first `count` elastic slabs, and no others. The memory of each of those goes back to the system once
   * all its slots have been released.
   */
  useElasticSlabs(count: number): Promise<void>;
  /** The size of a slot if it is less than a raw expert's, and else undefined. */
  readonly packedSlotBytes: number | undefined;
  /**
   * Demand reads get slots and are served in order of call, so they land one by one; those asked for in one tick are
   * dispatched together. Prefetches use only idle drive time, and only slots that no demand read wants.
   */
  read(layer: number, expert: number, priority: Priority): ExpertRead;
  /** Takes a free slot, if there is one. */
  borrowSlot(): BorrowedSlot | undefined;
  /** Makes aligned shared memory known to the drive workers, for `readSpine`, and returns its number. */
  share(memory: Uint8Array): number;
  unshare(memory: number): void;
  /** Reads a matrix from all of its copies at once, in turn with the experts. It takes no slot, and is always checked. */
  readSpine(matrix: SpineMatrix, target: SpineTarget, priority: Priority): SpineRead;
  /** Ends `leavesChecks`, for the reads that start from now on. */
  checkAllReads(): void;
  /** Slots that are neither held, being read into nor quarantined. */
  freeSlots(): number;
  /** Whether this many reads may have to wait for each other's slots, should they all need full-size ones. */
  mayRunShort(reads: number): boolean;
  /** Why something could not be read from any holder, until a retry in the background has read it. */
  problem(): string | undefined;
  drives(): DriveStatus[];
  close(): Promise<void>;
}

/** Slabs that are only reserved at first, so that they take no memory until they are used. */
export interface ElasticSlabs {
  readonly count: number;
  readonly slotsEach: number;
}

export interface ExpertSupplyOptions {
  readonly slots: number;
  /** These come on top of `slots`. */
  readonly elasticSlabs?: ElasticSlabs;
  readonly maxSlabBytes: number;
  /** Whether pieces may land `unchecked`, for a caller that checks them before it trusts any result. */
  readonly leavesChecks?: boolean;
  /** Whether packed blocks land as they are stored. Take it from `memoryFor`. If not, the reading threads decode them. */
  readonly keepsPacked?: boolean;
  readonly spine?: readonly SpineCopy[];
  /** Whether threads may poll around a layer's last reads: see stay-awake.ts. */
  readonly hasSpareCores?: boolean;
  readonly onWarning: (message: string) => void;
  /** Called before the expert's `landed` settles. */
  readonly onRead: (read: DriveRead) => void;
}

/** The RAM that experts take. */
export interface ExpertMemory {
  /** Of one expert in flight or in the cache. */
  readonly slotBytes: number;
  /** Of the few full-size slots that stand beside slots of packed size. */
  readonly extraBytes: number;
  /** Whether experts stay packed until they reach the device. */
  readonly keepsPacked: boolean;
}

/** The drives and what they hold, found and checked, before any slab exists. */
export interface ExpertSources {
  readonly paths: readonly string[];
  /** `uploads` says that the device copies experts to memory of its own, and can decode them there. */
  memoryFor(uploads: boolean): ExpertMemory;
  /** The same as `memoryFor(false).slotBytes`. */
  readonly slotBytes: number;
  start(options: ExpertSupplyOptions): Promise<ExpertSupply>;
}
