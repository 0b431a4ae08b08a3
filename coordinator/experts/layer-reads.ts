// One layer's experts on their way to the GPU worker: from the cache, a prefetch or the drives.
import type { DriveRead, ExpertRead } from '../../drive-workers/expert-supply.js';
import type { ExpertOrder } from '../../gpu-worker/experts/expert-runner.js';
import type { LandingBoard } from '../../gpu-worker/experts/landing-board.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import type { LayerReport } from '../status.js';
import type { LayerCache } from './cache.js';

export interface Fetch extends ExpertOrder {
  readonly expert: number;
  /** Absent when it is in VRAM already. */
  readonly read?: ExpertRead;
  /** Of one that is in VRAM but has not been checked there. */
  readonly checksums?: Uint32Array;
  readonly isMiss: boolean;
  /** Whether the read is ours to release, rather than the cache's. */
  readonly isOwned: boolean;
  /** Whether to post its pieces as they land, so that little is left to upload when the last one has. */
  readonly isInParts: boolean;
}

export class LayerReads {
  /** Why an expert could not be read. */
  failure: unknown;
  private readonly owned = new Map<number, ExpertRead>();
  private readonly misses = new Set<number>();
  private lastRead: DriveRead | undefined;
  private isOver = false;

  constructor(
    readonly layer: number,
    private readonly startedAt: number,
    private readonly fetches: readonly Fetch[],
    private readonly cache: LayerCache,
    private readonly board: LandingBoard,
  ) {
    board.clear();
    for (const [job, { expert, read, checksums, isMiss, isOwned, isInParts }] of fetches.entries()) {
      if (isMiss) this.misses.add(expert);
      if (read && isOwned) this.owned.set(job, read);
      const pieces = read ? read.piecesNow() : [];
      if (pieces) board.post({ job, pieces, checksums: checksums ?? read?.checksumsLeft() });
      else if (read) this.postOnLanding(job, read, isInParts);
    }
  }

  get orders(): ExpertOrder[] {
    return this.fetches.map(({ outputs, cacheSlot }) => ({ outputs, cacheSlot }));
  }

  noteRead(read: DriveRead): void {
    const isOurs = read.layer === this.layer && this.misses.has(read.expert) && !read.failed;
    if (isOurs && read.endedAt >= (this.lastRead?.endedAt ?? 0)) this.lastRead = read;
  }

  /** Frees the slots of jobs that the device is done with, for the reads that wait for one. */
  release(jobs: Iterable<number>): void {
    for (const job of jobs) {
      this.owned.get(job)?.release();
      this.owned.delete(job);
    }
  }

  /** Call once the device is done with all of them. */
  finish(rows: number): LayerReport {
    this.isOver = true;
    this.release([...this.owned.keys()]);
    return {
      layer: this.layer,
      rows,
      reads: this.misses.size,
      barrierSeconds: Math.max(0, (this.lastRead?.endedAt ?? 0) - this.startedAt) / 1000,
      lastDrive: this.lastRead?.drive,
      seconds: (performance.now() - this.startedAt) / 1000,
    };
  }

  /** As `finish`, for a layer that was cut short: what the cache was promised may never have arrived. */
  abandon(): void {
    this.finish(0);
    for (const { expert, read } of this.fetches) if (read) this.cache.forget(expert);
  }

  private postOnLanding(job: number, read: ExpertRead, isInParts: boolean): void {
    const { board } = this;
    let blocksPosted = 0;
    if (isInParts) {
      read.follow((piece, partFrom) => {
        blocksPosted += piece.blocks;
        if (!this.isOver) board.post({ job, pieces: [piece], partFrom });
      });
    }
    read.landed.then(
      (pieces) => {
        const unposted = blocksPosted === BLOCKS_PER_EXPERT ? [] : pieces;
        if (!this.isOver) board.post({ job, pieces: unposted, checksums: read.checksumsLeft() });
      },
      (error: unknown) => {
        this.failure ??= error;
        if (!this.isOver) board.cancel();
      },
    );
  }
}
