// Turns the dispatcher's orders into reads on the drive workers, and reports their results to the dispatcher and to
// each drive's health.
import type { ExpertGeometry } from '../model/expert-geometry.js';
import { sum } from '../support/units.js';
import { patienceFor } from './deadline.js';
import { DeferredChecksums } from './deferred-checksums.js';
import { Dispatcher, type Order } from './dispatch/dispatcher.js';
import { DriveHealth } from './drive-health.js';
import { DriveLink, type StartWorker } from './drive-link.js';
import type { Fault, Patience, Sharing, TransferResult } from './drive-protocol.js';
import type { DriveStatus, ExpertSupplyOptions } from './expert-supply.js';
import { isUrl, type Drive } from './holder.js';
import type { Attempt } from './pending-read.js';
import { landedPiece, type PlannedPiece } from './pieces.js';
import { meanBlockBytes } from './slabs/slot-sizes.js';
import { sharedClock } from './sources/direct-reader.js';
import { stayAwakeForLastOrders } from './stay-awake.js';

/** Below this size an expert's reads are bound by their number, and not by their bytes. */
export const SMALL_EXPERT_BYTES = 1e6;
const NO_LONGER_HELD: Fault = { cause: 'it no longer holds those blocks', hung: false, stuck: false };
const STILL_BLOCKED: Fault = { cause: 'an earlier read has never returned', hung: true, stuck: false };

export interface DriveSetOptions extends Pick<
  ExpertSupplyOptions,
  'leavesChecks' | 'hasSpareCores' | 'onRead' | 'onWarning'
> {
  readonly geometry: ExpertGeometry;
  readonly drives: readonly Drive[];
  readonly slabs: readonly Uint8Array[];
  readonly startWorker: StartWorker;
  /** Called when an order has ended, and the dispatcher has been told. */
  readonly onOrderEnd: (order: Order<Attempt>) => void;
  /** Called when the drives may have room for more orders. */
  readonly onProgress: () => void;
}

interface RunningOrder {
  readonly order: Order<Attempt>;
  readonly pieces: readonly PlannedPiece[];
  readonly issuedAt: number;
  readonly patience: Patience;
  piecesLeft: number;
  direct: boolean;
  fault?: Fault;
}

/** The most orders in flight. The dispatcher keeps a quarter of them, and more only while they are short. */
function depthOf({ path }: Drive, { expertBytes }: ExpertGeometry): number {
  if (isUrl(path)) return 32;
  return expertBytes < SMALL_EXPERT_BYTES ? 256 : 16;
}

function ceilingOf({ rate = Infinity, limit = Infinity }: Drive): number {
  const ceiling = Math.min(rate, limit);
  return ceiling === Infinity ? 0 : ceiling;
}

export class DriveSet {
  readonly dispatcher: Dispatcher<Attempt>;
  readonly deferredChecksums: DeferredChecksums;
  ordersInFlight = 0;
  readonly #links: DriveLink[];
  readonly #health: DriveHealth[];

  constructor(private readonly options: DriveSetOptions) {
    const { geometry, drives, slabs, startWorker, hasSpareCores = false, onWarning, onProgress } = options;
    this.deferredChecksums = new DeferredChecksums(options.leavesChecks ?? false, drives);
    this.dispatcher = new Dispatcher({
      blockBytes: geometry.blockBytes,
      drives: drives.map((drive, index) => ({
        rate: ceilingOf(drive),
        depth: depthOf(drive, geometry),
        lastResort: drive.reserve ?? false,
        blockBytes: meanBlockBytes(geometry, drive),
        holdings: (_layer, _expert, { destination }) => destination.holdings[index] ?? [],
      })),
    });
    this.#health = drives.map(({ path }) => new DriveHealth(path, onWarning));
    this.#links = drives.map((drive) => {
      const task = { path: drive.path, limit: drive.limit, settings: drive.thread?.settings, slabs, hasSpareCores };
      return new DriveLink(startWorker(drive, task), onProgress);
    });
  }

  ready(): Promise<unknown> {
    return Promise.all(this.#links.map(({ ready }) => ready));
  }

  /** Whether the drive is given reads that another could serve. */
  isUsable(drive: number): boolean {
    return this.#health[drive].isUsable(performance.now());
  }

  share(sharing: Sharing): void {
    for (const link of this.#links) link.share(sharing);
  }

  /** Starts every order that the drives have room for. */
  dispatch(): void {
    const now = performance.now();
    this.#health.forEach((health, drive) => this.dispatcher.setHealthy(drive, health.isUsable(now)));
    const orders = this.dispatcher.dispatch(now);
    // Drive by drive, so that the first is reading while the others' orders are being planned.
    this.#links.forEach((link, drive) => {
      for (const order of orders) if (order.drive === drive) this.#issue(order, now);
      link.flush();
    });
  }

  status(): DriveStatus[] {
    return this.options.drives.map((drive, index) => {
      const { healthy, direct, bytes, reads, errors } = this.#health[index];
      return {
        path: drive.path,
        healthy,
        verified: drive.holder.verified,
        direct: direct && !isUrl(drive.path),
        ceiling: ceilingOf(drive),
        rate: this.#rate(index),
        bytes,
        reads,
        errors,
      };
    });
  }

  /** Resolves to whether every read has let go of its memory. */
  async close(): Promise<boolean> {
    return (await Promise.all(this.#links.map((link) => link.close()))).every(Boolean);
  }

  /** The live rate in bytes a second, or before any read the given one, or 0. */
  #rate(drive: number): number {
    return this.#health[drive].reads > 0 ? this.dispatcher.rate(drive) : ceilingOf(this.options.drives[drive]);
  }

  #plan(order: Order<Attempt>, isUsable: boolean): PlannedPiece[] {
    const { drives, geometry } = this.options;
    const { owner, destination, follower } = order.job.tag;
    const drive = drives[order.drive];
    // A failing drive is not waited for while another attempt could use other copies.
    if (this.#health[order.drive].isGivenUp || (!isUsable && destination.leavesOutCopies)) return [];
    const mostBlocks = follower && !isUrl(drive.path) ? Math.ceil(follower.pieceBytes / geometry.blockBytes) : Infinity;
    const pieces = destination.plan(order.drive, order, mostBlocks) ?? [];
    if (owner.kind === 'expert') this.deferredChecksums.defer(drive, pieces);
    return pieces;
  }

  #issue(order: Order<Attempt>, now: number): void {
    const health = this.#health[order.drive];
    const drive = this.options.drives[order.drive];
    const { hasOneDrive, leavesOutCopies } = order.job.tag.destination;
    const isUsable = health.isUsable(now);
    const pieces = this.#plan(order, isUsable);
    if (pieces.length > 0) this.dispatcher.setBytes(order, sum(pieces.map(({ length }) => length)));
    const patient = !leavesOutCopies && (hasOneDrive || drive.reserve === true || !isUsable);
    const patience = patienceFor(patient, ceilingOf(drive), this.#rate(order.drive));
    const running: RunningOrder = { order, pieces, issuedAt: now, patience, piecesLeft: pieces.length, direct: true };
    this.ordersInFlight += 1;
    for (const piece of pieces) this.#transfer(running, piece);
    if (pieces.length > 0) return;
    running.fault = health.isGivenUp ? STILL_BLOCKED : NO_LONGER_HELD;
    queueMicrotask(() => {
      this.#end(running, now);
      this.options.onProgress();
    });
  }

  #transfer(running: RunningOrder, piece: PlannedPiece): void {
    const { drive, job } = running.order;
    const { lease } = job.tag.destination;
    let onReturn: (() => void) | undefined;
    lease.retain();
    this.#links[drive].queue(piece, running.patience, (result) => {
      if (!result.fault?.stuck) lease.drop();
      if (onReturn) {
        onReturn();
        return;
      }
      if (result.fault?.stuck) {
        lease.quarantine();
        onReturn = this.#health[drive].stuck(running.patience.patient);
      }
      this.#announce(job.tag, piece, result);
      this.#record(running, result);
    });
  }

  #announce(attempt: Attempt, piece: PlannedPiece, { fault }: TransferResult): void {
    if (fault) attempt.follower = undefined;
    attempt.follower?.onPiece(landedPiece(piece), piece.first);
  }

  #record(running: RunningOrder, { fault, direct, endedAt }: TransferResult): void {
    running.fault ??= fault;
    running.direct &&= direct;
    if (--running.piecesLeft === 0) this.#end(running, performance.now() - (sharedClock() - endedAt));
  }

  #end({ order, pieces, issuedAt, patience, direct, fault }: RunningOrder, endedAt: number): void {
    const { drive, job } = order;
    const { layer, expert, tag: attempt } = job;
    const bytes = fault ? 0 : order.bytes;
    this.ordersInFlight -= 1;
    if (this.options.hasSpareCores) stayAwakeForLastOrders(this.ordersInFlight, this.#links.length);
    if (fault) {
      if (fault !== NO_LONGER_HELD) this.#health[drive].failed(attempt.owner.name, fault, endedAt);
      const { path, holder } = this.options.drives[drive];
      if (pieces.length > 0 && attempt.owner.kind === 'expert') void holder.refresh?.(layer);
      attempt.owner.blame(path, fault.cause, fault.hung && patience.patient);
      this.dispatcher.fail(order, endedAt);
    } else {
      this.#health[drive].succeeded(bytes, direct, endedAt);
      attempt.pieces.push(...pieces);
      attempt.drives.add(drive);
      this.dispatcher.finish(order, endedAt);
    }
    const failed = fault !== undefined;
    if (attempt.owner.kind === 'expert')
      this.options.onRead({ drive, layer, expert, bytes, issuedAt, endedAt, failed });
    this.options.onOrderEnd(order);
  }
}
