// Posts one layer's experts to the GPU worker as they become ready, from the cache, a prefetch or the drives, and
// releases their slots afterwards.
import type { DriveRead, ExpertRead, LandedPiece } from '../../drive-workers/expert-supply.js';
import type { WriteBack } from '../../gpu-worker/experts/device-experts.js';
import type { ExpertOrder } from '../../gpu-worker/experts/expert-runner.js';
import type { LandingBoard } from '../../gpu-worker/experts/landing-board.js';
import type { LayerReport } from '../status.js';
import type { LayerCache } from './cache.js';
import { postInParts } from './upload-in-parts.js';

export interface Fetch extends ExpertOrder {
  readonly expert: number;
  /** Its read from the drives, or its copy in the RAM cache. */
  readonly read: ExpertRead | undefined;
  readonly isMiss: boolean;
  /** Whether to post its pieces as they land: see upload-in-parts.ts. */
  readonly isInParts: boolean;
  cacheSlot: number | undefined;
  victim: (WriteBack & { readonly expert: number }) | undefined;
}

export class LayerReads {
  /** Why an expert could not be read. */
  failure: unknown;
  /** By job, the reads that are the layer's to release, since the cache does not hold them. */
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
    for (const [job, { expert, read, isMiss, isInParts }] of fetches.entries()) {
      if (isMiss) this.misses.add(expert);
      if (!read) continue;
      if (cache.ram.get(expert) !== read) this.owned.set(job, read);
      if (fetches[job].whereabouts === 'cached') continue;
      const pieces = read.piecesNow();
      if (pieces) board.post({ job, pieces });
      else this.postOnLanding(job, read, isInParts);
    }
  }

  get orders(): ExpertOrder[] {
    return this.fetches.map(({ outputs, cacheSlot, whereabouts, victim }) => ({
      outputs,
      cacheSlot,
      whereabouts,
      victim,
    }));
  }

  /** How many of the layer's experts come from the drives. */
  get missCount(): number {
    return this.misses.size;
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
      // The cache takes an expert before it is known what kind of slot the read will land in.
      const { expert, read } = this.fetches[job];
      if (read?.isCacheable() === false) this.cache.forget(expert);
    }
  }

  /** Call once the device is done with all of the layer's experts. */
  finish(rows: number): LayerReport {
    this.isOver = true;
    this.release(this.fetches.keys());
    return {
      layer: this.layer,
      rows,
      reads: this.misses.size,
      barrierSeconds: Math.max(0, (this.lastRead?.endedAt ?? 0) - this.startedAt) / 1000,
      lastDrive: this.lastRead?.drive,
      seconds: (performance.now() - this.startedAt) / 1000,
    };
  }

  /** Ends a layer that was cut short. The cache forgets the experts that were to enter it, as they may not have arrived. */
  abandon(): void {
    this.finish(0);
    for (const { expert, read, victim } of this.fetches) {
      if (read) this.cache.forget(expert);
      if (victim) this.cache.forget(victim.expert);
    }
  }

  private postOnLanding(job: number, read: ExpertRead, isInParts: boolean): void {
    const post = (pieces: readonly LandedPiece[], partFrom?: number): void => {
      if (!this.isOver) this.board.post({ job, pieces, partFrom });
    };
    const unposted = isInParts ? postInParts(read, (piece, firstBlock) => post([piece], firstBlock)) : undefined;
    read.landed.then(
      (pieces) => post(unposted?.(pieces) ?? pieces),
      (error: unknown) => {
        this.failure ??= error;
        if (!this.isOver) this.board.cancel();
      },
    );
  }
}
