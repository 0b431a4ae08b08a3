// The experts that the coordinator has asked for: who gets the next slot, and what happens when one has landed.
// A demand read never waits for a slot that a prefetch holds.
import type { ExpertGeometry } from '../model/expert-geometry.js';
import { messageOf, type UserError } from '../support/errors.js';
import { PATIENT_STALL_MS } from './deadline.js';
import type { Priority } from './dispatch/dispatcher.js';
import { SMALL_EXPERT_BYTES } from './drive-set.js';
import { EarlyStart } from './early-start.js';
import type { BorrowedSlot, ExpertRead, LandedPiece } from './expert-supply.js';
import type { Drive } from './holder.js';
import { PendingExpert, type ExpertQueue } from './pending-expert.js';
import type { Attempt } from './pending-read.js';
import { joinPieces } from './pieces.js';
import type { ReadLoop } from './read-loop.js';
import type { ExpertSlots } from './slabs/expert-slots.js';
import type { SlotPool } from './slabs/slot-pool.js';

export interface ExpertReadsSetting {
  readonly geometry: ExpertGeometry;
  readonly drives: readonly Drive[];
  readonly slots: ExpertSlots;
  readonly loop: ReadLoop;
  readonly onWarning: (message: string) => void;
  readonly onFailure: (error: UserError, layer: number, expert: number) => void;
}

export class ExpertReads implements ExpertQueue {
  /** Writes of fetched experts that a streaming install has not finished. */
  readonly keeping = new Set<Promise<void>>();
  /** Experts that lost their slot to a fault come first. */
  readonly #returning = new Set<PendingExpert>();
  readonly #waiting = new Set<PendingExpert>();
  /** The prefetches that have a slot, oldest first. */
  readonly #prefetches = new Set<PendingExpert>();
  readonly #earlyStart: EarlyStart;
  #hasWarnedOfKeeping = false;
  #lastProgressAt = 0;

  constructor(private readonly setting: ExpertReadsSetting) {
    this.#earlyStart = new EarlyStart(setting.geometry.expertBytes >= SMALL_EXPERT_BYTES);
  }

  read(layer: number, expert: number, priority: Priority): ExpertRead {
    const { loop } = this.setting;
    const pending = new PendingExpert(this, layer, expert, priority);
    if (loop.isClosed) pending.giveUp('the drives are closed');
    else this.#waiting.add(pending);
    this.#schedule();
    const isDemand = pending.job !== undefined && priority === 'demand';
    if (isDemand && this.#earlyStart.isDue()) loop.driveSet.dispatch();
    return pending;
  }

  borrowSlot(): BorrowedSlot | undefined {
    const slot = this.setting.slots.main.take();
    let isReleased = false;
    const release = (): void => {
      if (!isReleased) slot?.drop();
      isReleased = true;
      this.#schedule();
    };
    return slot && { slab: slot.slab, offset: slot.offset, release };
  }

  promote(pending: PendingExpert): void {
    this.#prefetches.delete(pending);
    this.setting.loop.promote(pending);
    this.#schedule();
  }

  release(pending: PendingExpert): void {
    this.#withdraw(pending);
    this.#schedule();
  }

  isCacheable({ slot }: PendingExpert): boolean {
    return slot === undefined || slot.pool === this.setting.slots.main;
  }

  /** Hands out slots, and returns whether reads are waiting for slots that may never come back from quarantine. */
  beforeDispatch(): boolean {
    this.#earlyStart.endTick();
    const isStarved = this.#admit()?.isShort ?? false;
    const now = performance.now();
    if (!isStarved || this.setting.loop.driveSet.ordersInFlight > 0) this.#lastProgressAt = now;
    else if (now - this.#lastProgressAt > PATIENT_STALL_MS) this.#failWaiting();
    return isStarved;
  }

  requeue(pending: PendingExpert): void {
    this.#prefetches.delete(pending);
    this.#returning.add(pending);
  }

  noteFailure(pending: PendingExpert, error: UserError): void {
    this.#withdraw(pending);
    this.setting.onFailure(error, pending.layer, pending.expert);
  }

  noteLanding(attempt: Attempt): LandedPiece[] {
    const pieces = joinPieces(attempt.pieces, this.setting.geometry.blockBytes);
    // Packing folds −0 into +0, so such bytes are not the released file's, and are not kept as if they were.
    if (attempt.pieces.some(({ storedBytes }) => storedBytes)) return pieces;
    for (const index of attempt.drives) {
      const drive = this.setting.drives[index];
      if (!drive.keep) continue;
      const kept: Promise<void> = this.#keep(drive, attempt, pieces).then(() => void this.keeping.delete(kept));
      this.keeping.add(kept);
    }
    return pieces;
  }

  #schedule(): void {
    this.#admit();
    this.setting.loop.schedule();
  }

  /** Gives slots to the reads that wait, demand reads first. Returns the pool that the next one is waiting for. */
  #admit(): SlotPool | undefined {
    const { loop, slots } = this.setting;
    if (this.#returning.size + this.#waiting.size === 0) return undefined;
    for (const priority of ['demand', 'prefetch']) {
      for (const queue of [this.#returning, this.#waiting]) {
        for (const pending of queue) {
          if (pending.priority !== priority) continue;
          const canTakeOver = priority === 'demand' && this.#prefetches.size > 0;
          if (slots.main.available === 0 && !slots.extra && !canTakeOver) return slots.main;
          const request = slots.request(pending, (drive) => loop.driveSet.isUsable(drive));
          if (canTakeOver) this.#evictPrefetches(request.pool);
          pending.slot = request.pool.take();
          if (!pending.slot) return request.pool;
          queue.delete(pending);
          if (priority === 'prefetch') this.#prefetches.add(pending);
          loop.start(pending, request.fill(pending.slot));
        }
      }
    }
    return undefined;
  }

  /** Sends prefetches back to wait, the least likely first, until `pool` has a free slot. */
  #evictPrefetches(pool: SlotPool): void {
    if (pool.available > 0) return;
    for (const prefetch of [...this.#prefetches].reverse()) {
      if (!prefetch.job || prefetch.slot?.pool !== pool) continue;
      this.#withdraw(prefetch);
      if (prefetch.piecesNow()) prefetch.expectLanding();
      this.#waiting.add(prefetch);
      if (pool.available > 0) return;
    }
  }

  #failWaiting(): void {
    const failing = this.setting.loop.driveSet.status().flatMap(({ path, healthy }) => (healthy ? [] : path));
    for (const pending of [...this.#returning, ...this.#waiting]) {
      pending.giveUp(`reads that never returned from drive ${failing.join(', ')} hold all of the memory for experts`);
    }
  }

  async #keep(drive: Drive, { owner, destination }: Attempt, pieces: readonly LandedPiece[]): Promise<void> {
    const { slots, geometry, onWarning } = this.setting;
    const bytes = pieces.map(({ slab, offset, blocks }) =>
      slots.slabs[slab].subarray(offset, offset + blocks * geometry.blockBytes),
    );
    destination.lease.retain();
    try {
      await drive.keep?.(owner.layer, owner.expert, bytes);
    } catch (error) {
      if (!this.#hasWarnedOfKeeping) onWarning(`cannot keep fetched experts: ${messageOf(error)}`);
      this.#hasWarnedOfKeeping = true;
    }
    destination.lease.drop();
    this.#schedule();
  }

  /** Takes the expert out of every queue, and gives up its slot. */
  #withdraw(pending: PendingExpert): void {
    this.#returning.delete(pending);
    this.#waiting.delete(pending);
    this.#prefetches.delete(pending);
    this.setting.loop.withdraw(pending);
  }
}
