// The interface through which the coordinator gets experts from the drives. supply.ts implements it.

/** A run of an expert's blocks, as released, lying together in a slab. */
export interface LandedPiece {
  readonly slab: number;
  /** From the start of `ExpertSupply.slabs[slab]`; a multiple of 4. */
  readonly offset: number;
  readonly blocks: number;
  /** The CRC32C of each block, if the reading thread has left it to the caller to check them. */
  readonly unchecked?: readonly number[];
}

/** A piece that has landed, while the rest of its expert may not have. */
export type OnPiece = (piece: LandedPiece, firstBlock: number) => void;

export interface ExpertRead {
  /** The pieces in block order. Rejects with a UserError when no holder is left; never settles once released. */
  readonly landed: Promise<readonly LandedPiece[]>;
  /** The same pieces once they have landed, without waiting for a promise. */
  piecesNow(): readonly LandedPiece[] | undefined;
  /**
   * Reports each piece that lands from now on, and reads what is left in pieces of about `pieceBytes`. The reports end
   * at the first fault, and may be trusted only if they come to cover the whole expert.
   */
  follow(pieceBytes: number, onPiece: OnPiece): void;
  /** Turns a prefetch into a demand read. */
  promote(): void;
  /** Cancels what has not started, and frees the slot once no read touches it. The RAM cache is reads not yet released. */
  release(): void;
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

/** One finished read of one drive. Times are `performance.now()` milliseconds. */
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
  /** Aligned views of SharedArrayBuffers, fixed for the supply's life. A page costs memory only once it is used. */
  readonly slabs: readonly Uint8Array[];
  /**
   * Takes a slot, waiting in order of call when none is free. Demand reads are served in order of call too, so
   * they land one by one; those asked for in one tick are dispatched together. Prefetches use only idle drive time.
   */
  read(layer: number, expert: number, priority: 'demand' | 'prefetch'): ExpertRead;
  /** Ends `leavesChecks`, for the reads that start from now on. */
  checkAllReads(): void;
  /** Slots that are neither held, being read into nor quarantined. */
  freeSlots(): number;
  drives(): DriveStatus[];
  close(): Promise<void>;
}

export interface ExpertSupplyOptions {
  readonly slots: number;
  readonly maxSlabBytes: number;
  /** Whether pieces may land `unchecked`, for a caller that checks them before it trusts any result. */
  readonly leavesChecks?: boolean;
  /** Whether threads may poll around a layer's last reads: see stay-awake.ts. */
  readonly hasSpareCores?: boolean;
  readonly onWarning: (message: string) => void;
  /** Called before the expert's `landed` settles. */
  readonly onRead: (read: DriveRead) => void;
}

/** The drives and what they hold, found and checked, before any slab exists. */
export interface ExpertSources {
  /** The memory that one expert in flight or in the cache takes. */
  readonly slotBytes: number;
  start(options: ExpertSupplyOptions): Promise<ExpertSupply>;
}
