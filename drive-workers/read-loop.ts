// Runs the attempts of experts and of the spine alike: decides when to dispatch, and what follows a fault.
import type { ReadJob } from './dispatch/dispatcher.js';
import { DriveSet, type DriveSetOptions } from './drive-set.js';
import type { Attempt, Destination, PendingRead } from './pending-read.js';

/** While anything waits, dispatch runs at least this often, so that work moves off a drive that lags. */
const TICK_MS = 20;

export interface ReadLoopOptions extends Omit<DriveSetOptions, 'onOrderEnd' | 'onProgress'> {
  /** Starts what attempts it can. Returns whether it must be called again even if no drive is busy. */
  readonly beforeDispatch: () => boolean;
}

export class ReadLoop {
  readonly driveSet: DriveSet;
  isClosed = false;
  #isScheduled = false;
  #isDueSoon = false;
  #tick: NodeJS.Timeout | undefined;

  constructor(private readonly options: ReadLoopOptions) {
    this.driveSet = new DriveSet({
      ...options,
      onOrderEnd: ({ job }) => this.#review(job),
      onProgress: () => this.#dispatchSoon(),
    });
  }

  /** Queues an attempt. Its reads start at the next dispatch. */
  start(owner: PendingRead, destination: Destination): void {
    const attempt: Attempt = { owner, destination, pieces: [], drives: new Set(), follower: undefined };
    owner.job = this.driveSet.dispatcher.add(owner.layer, owner.expert, owner.priority, attempt, destination.blocks);
    this.#review(owner.job);
  }

  promote(read: PendingRead): void {
    read.priority = 'demand';
    if (read.job?.state === 'reading') this.driveSet.dispatcher.promote(read.job);
  }

  /** Ends the read's attempt, or its wait for the next, and lets go of its memory. */
  withdraw(read: PendingRead): void {
    const { job } = read;
    clearTimeout(read.retryTimer);
    if (!job) return;
    read.job = job.tag.follower = undefined;
    this.driveSet.dispatcher.cancel(job);
    job.tag.destination.lease.drop();
  }

  /** Dispatches when this tick's other reads have been asked for. */
  schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    queueMicrotask(() => {
      this.#isScheduled = false;
      this.#dispatch();
    });
  }

  /** Resolves to whether every read has let go of its memory. */
  close(): Promise<boolean> {
    this.isClosed = true;
    clearTimeout(this.#tick);
    return this.driveSet.close();
  }

  /** Dispatches once for all the drives that have reported, after those who wait for what has landed have run. */
  #dispatchSoon(): void {
    if (this.#isDueSoon) return;
    this.#isDueSoon = true;
    setImmediate(() => {
      this.#isDueSoon = false;
      this.#dispatch();
    });
  }

  #dispatch(): void {
    if (this.isClosed) return;
    const isWaiting = this.options.beforeDispatch();
    this.driveSet.dispatch();
    if (isWaiting || this.driveSet.ordersInFlight > 0)
      (this.#tick ??= setTimeout(() => this.#dispatch(), TICK_MS)).refresh();
  }

  #review(job: ReadJob<Attempt>): void {
    const { owner, destination } = job.tag;
    if (owner.job !== job) return;
    if (job.state === 'landed') owner.land(job.tag);
    else if (job.state === 'lost') this.#retryOrFail(owner, destination);
    else if (destination.lease.quarantined) this.#startAgain(owner);
  }

  #retryOrFail(read: PendingRead, { leavesOutCopies }: Destination): void {
    read.losses += 1;
    this.withdraw(read);
    const delay = leavesOutCopies ? 0 : read.nextRetryDelay();
    if (delay === 0) this.#startAgain(read);
    else if (delay !== undefined) read.retryTimer = setTimeout(() => this.#startAgain(read), delay);
    else read.giveUp(`no drive holds all of it (drives: ${this.options.drives.map(({ path }) => path).join(', ')})`);
  }

  #startAgain(read: PendingRead): void {
    this.withdraw(read);
    read.startAgain();
    this.schedule();
  }
}
