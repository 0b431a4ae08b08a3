// Turns the dispatcher's orders into reads on the drive workers, and reports their results to the dispatcher and to
// each drive's health.
import type { ExpertGeometry } from '../model/expert-geometry.js';
import { sum } from '../support/units.js';
import { sharedClock } from './sources/direct-reader.js';
import { DeferredChecksums } from './deferred-checksums.js';
import { Dispatcher, type Order } from './dispatch/dispatcher.js';
import { DriveHealth } from './drive-health.js';
import { DriveLink } from './drive-link.js';
import type { Fault, TransferResult } from './drive-protocol.js';
import type { DriveStatus, ExpertSupplyOptions } from './expert-supply.js';
import { isUrl, type Drive } from './holder.js';
import type { Attempt } from './pending-expert.js';
import { landedPiece, type PlannedPiece, type SlotLayout } from './slabs/slot-layout.js';
import type { SlotPool } from './slabs/slot-pool.js';
import { stayAwakeForLastOrders } from './stay-awake.js';

/** Below this size an expert's reads are bound by their number, and not by their bytes. */
export const SMALL_EXPERT_BYTES = 1e6;
const NO_LONGER_HELD: Fault = { cause: 'it no longer holds the expert', hung: false, stuck: false };
const STILL_BLOCKED: Fault = { cause: 'an earlier read has never returned', hung: true, stuck: false };

export interface DriveSetOptions extends Pick<
  ExpertSupplyOptions,
  'leavesChecks' | 'hasSpareCores' | 'onRead' | 'onWarning'
> {
  readonly geometry: ExpertGeometry;
  readonly drives: readonly Drive[];
  readonly layout: SlotLayout;
  readonly pool: SlotPool;
  /** Called when an order has ended, and the dispatcher has been told. */
  readonly onOrderEnd: (order: Order<Attempt>) => void;
  /** Called when the drives may have room for more orders. */
  readonly onProgress: () => void;
}

interface RunningOrder {
  readonly order: Order<Attempt>;
  readonly pieces: readonly PlannedPiece[];
  readonly issuedAt: number;
  /** No other drive could take over, so the order is waited for longer. */
  readonly patient: boolean;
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
    const { geometry, drives, pool, hasSpareCores = false, onWarning, onProgress } = options;
    this.deferredChecksums = new DeferredChecksums(options.leavesChecks ?? false, drives);
    this.dispatcher = new Dispatcher({
      blockBytes: geometry.blockBytes,
      drives: drives.map((drive) => ({
        rate: ceilingOf(drive),
        depth: depthOf(drive, geometry),
        lastResort: drive.reserve ?? false,
        holdings: (layer, expert) =>
          drive.holder.locate(layer, expert).map(({ firstBlock, blocks }) => ({ first: firstBlock, count: blocks })),
      })),
    });
    this.#health = drives.map(({ path }) => new DriveHealth(path, onWarning));
    this.#links = drives.map((drive) => new DriveLink(drive, pool.slabs, hasSpareCores, onProgress));
  }

  ready(): Promise<unknown> {
    return Promise.all(this.#links.map(({ ready }) => ready));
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
      const ceiling = ceilingOf(drive);
      return {
        path: drive.path,
        healthy,
        verified: drive.holder.verified,
        direct: direct && !isUrl(drive.path),
        ceiling,
        rate: reads > 0 ? this.dispatcher.rate(index) : ceiling,
        bytes,
        reads,
        errors,
      };
    });
  }

  /** Resolves to whether every read has let go of the slabs. */
  async close(): Promise<boolean> {
    return (await Promise.all(this.#links.map((link) => link.close()))).every(Boolean);
  }

  #issue(order: Order<Attempt>, now: number): void {
    const { drives, geometry, layout } = this.options;
    const { layer, expert, tag } = order.job;
    const health = this.#health[order.drive];
    const { path, holder, reserve = false } = drives[order.drive];
    const mostBlocks =
      tag.follower && !isUrl(path) ? Math.ceil(tag.follower.pieceBytes / geometry.blockBytes) : Infinity;
    const runs = health.isGivenUp ? [] : holder.locate(layer, expert);
    const pieces = layout.plan(runs, order, tag.slot, mostBlocks) ?? [];
    const patient = drives.length === 1 || reserve || !health.isUsable(now);
    this.deferredChecksums.defer(drives[order.drive], pieces);
    const piecesLeft = pieces.length;
    const running: RunningOrder = { order, pieces, issuedAt: now, patient, piecesLeft, direct: true };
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
    const { pool } = this.options;
    const { drive, job } = running.order;
    const { slot } = job.tag;
    let onReturn: (() => void) | undefined;
    pool.retain(slot);
    this.#links[drive].queue(piece, running.patient, (result) => {
      if (!result.fault?.stuck) pool.drop(slot);
      if (onReturn) {
        onReturn();
        return;
      }
      if (result.fault?.stuck) {
        pool.quarantine(slot);
        onReturn = this.#health[drive].stuck(running.patient);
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

  #end({ order, pieces, issuedAt, patient, direct, fault }: RunningOrder, endedAt: number): void {
    const { drive, job } = order;
    const { layer, expert, tag: attempt } = job;
    const bytes = fault ? 0 : sum(pieces.map(({ length }) => length));
    this.ordersInFlight -= 1;
    if (this.options.hasSpareCores) stayAwakeForLastOrders(this.ordersInFlight, this.#links.length);
    if (fault) {
      if (fault !== NO_LONGER_HELD) this.#health[drive].failed(attempt.owner.name, fault, endedAt);
      attempt.owner.blame(this.options.drives[drive].path, fault.cause, fault.hung && patient);
      this.dispatcher.fail(order, endedAt);
    } else {
      this.#health[drive].succeeded(bytes, direct, endedAt);
      attempt.pieces.push(...pieces);
      attempt.drives.add(drive);
      this.dispatcher.finish(order, endedAt);
    }
    this.options.onRead({ drive, layer, expert, bytes, issuedAt, endedAt, failed: fault !== undefined });
    this.options.onOrderEnd(order);
  }
}
