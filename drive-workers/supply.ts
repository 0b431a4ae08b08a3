// Implements ExpertSupply: gives each wanted expert a slot, retries it after faults, and frees the slot on release.
import { messageOf } from '../support/errors.js';
import type { ExpertGeometry } from '../model/expert-geometry.js';
import type { ReadJob, Priority } from './dispatch/dispatcher.js';
import { PATIENT_STALL_MS } from './drive-protocol.js';
import { DriveSet, SMALL_EXPERT_BYTES } from './drive-set.js';
import { EarlyStart } from './early-start.js';
import type {
  DriveStatus,
  ExpertRead,
  ExpertSources,
  ExpertSupply,
  ExpertSupplyOptions,
  LandedPiece,
} from './expert-supply.js';
import type { Drive } from './holder.js';
import { ioAddon } from './sources/io-addon.js';
import { PendingExpert, type Attempt } from './pending-expert.js';
import { SlotLayout } from './slabs/slot-layout.js';
import { SlotPool } from './slabs/slot-pool.js';

/** While reads are in flight, dispatch runs at least this often, so that work moves off a drive that lags. */
const TICK_MS = 20;

/** Slabs that a blocked read may still write to, which must therefore outlive their supply. */
const abandonedSlabs: (readonly Uint8Array[])[] = [];

class Supply implements ExpertSupply {
  readonly slabs: readonly Uint8Array[];
  readonly #pool: SlotPool;
  readonly #driveSet: DriveSet;
  readonly #earlyStart: EarlyStart;
  /** Experts that lost their slot to a fault get the next free one. */
  readonly #returning = new Set<PendingExpert>();
  readonly #waiting = new Set<PendingExpert>();
  readonly #keeping = new Set<Promise<void>>();
  #hasWarnedOfKeeping = false;
  #isScheduled = false;
  #isDueSoon = false;
  #tick: NodeJS.Timeout | undefined;
  #lastBusyAt = 0;
  #closed: Promise<void> | undefined;

  constructor(
    private readonly geometry: ExpertGeometry,
    private readonly driveList: readonly Drive[],
    private readonly layout: SlotLayout,
    private readonly options: ExpertSupplyOptions,
  ) {
    // A hung drive blocks at most one slot per reading thread. With no other drive, there is nothing to retry on.
    const spares = driveList.length > 1 ? ioAddon().readingThreads : 0;
    this.#pool = new SlotPool({ ...options, spares, slotBytes: layout.slotBytes });
    this.slabs = this.#pool.slabs;
    this.#earlyStart = new EarlyStart(geometry.expertBytes >= SMALL_EXPERT_BYTES);
    this.#driveSet = new DriveSet({
      ...options,
      geometry,
      drives: driveList,
      layout,
      pool: this.#pool,
      onOrderEnd: ({ job }) => this.#review(job),
      onProgress: () => this.#dispatchSoon(),
    });
  }

  ready(): Promise<unknown> {
    return this.#driveSet.ready();
  }

  read(layer: number, expert: number, priority: Priority): ExpertRead {
    const pending = new PendingExpert(layer, expert, priority);
    if (this.#closed) pending.fail('the drives are closed');
    else this.#waiting.add(pending);
    this.#schedule();
    const isDemand = pending.job !== undefined && priority === 'demand';
    if (isDemand && this.#earlyStart.isDue(this.#driveSet.ordersInFlight === 0)) this.#driveSet.dispatch();
    return {
      landed: pending.landed,
      piecesNow: () => pending.pieces,
      follow: (pieceBytes, onPiece) => {
        if (pending.job) pending.job.tag.follower = { pieceBytes, onPiece };
      },
      promote: () => {
        pending.priority = 'demand';
        if (pending.job?.state === 'reading') this.#driveSet.dispatcher.promote(pending.job);
        this.#schedule();
      },
      release: () => {
        this.#withdraw(pending);
        this.#schedule();
      },
    };
  }

  checkAllReads(): void {
    this.#driveSet.deferredChecksums.turnOff();
  }

  freeSlots(): number {
    return this.#pool.available;
  }

  drives(): DriveStatus[] {
    return this.#driveSet.status();
  }

  close(): Promise<void> {
    clearTimeout(this.#tick);
    return (this.#closed ??= Promise.all([this.#driveSet.close(), ...this.#keeping]).then(([isQuiet]) => {
      if (isQuiet) for (const slab of this.slabs) ioAddon().dropPages(slab);
      else abandonedSlabs.push(this.slabs);
    }));
  }

  /** Hands out slots at once, and dispatches when this tick's other reads have been asked for. */
  #schedule(): void {
    this.#admit();
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    queueMicrotask(() => {
      this.#isScheduled = false;
      this.#earlyStart.endTick();
      this.#dispatch();
    });
  }

  /** Dispatches once for all the drives that have reported, after those who wait for the landed experts have run. */
  #dispatchSoon(): void {
    if (this.#isDueSoon) return;
    this.#isDueSoon = true;
    setImmediate(() => {
      this.#isDueSoon = false;
      this.#dispatch();
    });
  }

  #admit(): void {
    for (const queue of [this.#returning, this.#waiting]) {
      if (this.#pool.available === 0) return;
      for (const owner of queue) {
        const slot = this.#pool.take();
        if (!slot) return;
        queue.delete(owner);
        const attempt: Attempt = { owner, slot, pieces: [], drives: new Set(), follower: undefined };
        owner.job = this.#driveSet.dispatcher.add(owner.layer, owner.expert, owner.priority, attempt);
        this.#review(owner.job);
      }
    }
  }

  #dispatch(): void {
    if (this.#closed) return;
    this.#admit();
    this.#driveSet.dispatch();
    const isBusy = this.#driveSet.ordersInFlight > 0;
    const isStarved = this.#pool.isShort && this.#returning.size + this.#waiting.size > 0;
    if (isBusy || !isStarved) this.#lastBusyAt = performance.now();
    else if (performance.now() - this.#lastBusyAt > PATIENT_STALL_MS) this.#failWaiting();
    if (isBusy || isStarved) (this.#tick ??= setTimeout(() => this.#dispatch(), TICK_MS)).refresh();
  }

  #failWaiting(): void {
    const failing = this.drives().flatMap(({ path, healthy }) => (healthy ? [] : path));
    for (const pending of [...this.#returning, ...this.#waiting]) {
      this.#withdraw(pending);
      pending.fail(`reads that never returned from drive ${failing.join(', ')} hold all of the memory for experts`);
    }
  }

  #review(job: ReadJob<Attempt>): void {
    const { owner, slot } = job.tag;
    if (owner.job !== job) return;
    if (job.state === 'landed') this.#land(job.tag);
    else if (job.state === 'lost') this.#retryOrFail(owner);
    else if (slot.quarantined) this.#requeue(owner);
  }

  #land({ owner, slot, pieces: planned, drives }: Attempt): void {
    const pieces = this.layout.join(planned);
    for (const index of drives) {
      const drive = this.driveList[index];
      if (!drive.keep) continue;
      this.#pool.retain(slot);
      const kept: Promise<void> = this.#keep(drive, owner, pieces).then(() => {
        this.#keeping.delete(kept);
        this.#pool.drop(slot);
        this.#schedule();
      });
      this.#keeping.add(kept);
    }
    owner.resolve((owner.pieces = pieces));
  }

  async #keep(drive: Drive, { layer, expert }: PendingExpert, pieces: readonly LandedPiece[]): Promise<void> {
    const bytes = pieces.map(({ slab, offset, blocks }) =>
      this.slabs[slab].subarray(offset, offset + blocks * this.geometry.blockBytes),
    );
    try {
      await drive.keep?.(layer, expert, bytes);
    } catch (error) {
      if (!this.#hasWarnedOfKeeping) this.options.onWarning(`cannot keep fetched experts: ${messageOf(error)}`);
      this.#hasWarnedOfKeeping = true;
    }
  }

  #retryOrFail(pending: PendingExpert): void {
    this.#withdraw(pending);
    const delay = pending.nextRetryDelay();
    if (delay === undefined) {
      pending.fail(`no drive holds all of it (drives: ${this.driveList.map(({ path }) => path).join(', ')})`);
      return;
    }
    pending.retryTimer = setTimeout(() => {
      this.#requeue(pending);
      this.#dispatch();
    }, delay);
  }

  #requeue(pending: PendingExpert): void {
    this.#withdraw(pending);
    this.#returning.add(pending);
  }

  /** Takes the expert out of every queue, and gives up its slot. */
  #withdraw(pending: PendingExpert): void {
    clearTimeout(pending.retryTimer);
    this.#returning.delete(pending);
    this.#waiting.delete(pending);
    if (!pending.job) return;
    pending.job.tag.follower = undefined;
    this.#driveSet.dispatcher.cancel(pending.job);
    this.#pool.drop(pending.job.tag.slot);
    pending.job = undefined;
  }
}

export function driveSources(geometry: ExpertGeometry, drives: readonly Drive[]): ExpertSources {
  const layout = new SlotLayout(geometry.blockBytes, drives);
  return {
    slotBytes: layout.slotBytes,
    async start(options) {
      const supply = new Supply(geometry, drives, layout, options);
      await supply.ready().catch(async (error: unknown) => {
        await supply.close();
        throw error;
      });
      return supply;
    },
  };
}
