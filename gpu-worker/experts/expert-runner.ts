// Runs a layer's experts in the order in which they land, and reports when their slab slots are no longer needed.
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { Stream, type Backend, type BufferHandle, type ExpertJob } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { DeviceExperts, type WriteBack } from './device-experts.js';
import { UPLOAD_RING_SLOTS } from './device-slots.js';
import type { Landing, LandingBoard } from './landing-board.js';
import { OfferBoard, type StagedExpert } from './offer-board.js';
import { Staging } from './staging.js';

/** One expert that a layer needs. Its index among the layer's orders is called its job. */
export interface ExpertOrder {
  /** The expert outputs that it is to compute, each `row × perToken + choice`. */
  readonly outputs: Int32Array;
  /** The VRAM cache slot that holds the expert, or is to hold it. */
  readonly cacheSlot?: number;
  /** `cached` is in that slot, and never appears on the board. `offered` may have been staged there. */
  readonly whereabouts?: 'cached' | 'offered';
  /** The expert that leaves the VRAM cache for it, if that one goes back to RAM. */
  readonly victim?: WriteBack;
}

type Compute = (jobs: readonly ExpertJob[]) => void;

export interface RunListeners {
  /** Called with the jobs whose slab slots the device no longer needs. */
  readonly onConsumed?: (jobs: number[]) => void;
  /** Called when every expert that has landed is queued, and the thread is about to wait. */
  readonly onIdle?: () => void;
}

/** Jobs whose slab slots are free once `stream` reaches `mark`. */
interface Batch {
  readonly jobs: number[];
  readonly stream: Stream;
  readonly mark: number;
}

// Half the ring, so that one batch uploads while the one before it is computed.
const BATCH_LIMIT = UPLOAD_RING_SLOTS / 2;
/** These keep the link busy while the experts that are on the device already are queued. */
const FIRST_UPLOADS = 3;
/** Staged experts may still be on their way, so the first few do not wait for the rest. */
const STAGED_BATCH = 3;

function inBatches(jobs: readonly number[], size: number): Landing[][] {
  return Array.from({ length: Math.ceil(jobs.length / size) }, (_, batch) =>
    jobs.slice(batch * size, (batch + 1) * size).map((job) => ({ job, pieces: [] })),
  );
}

export class ExpertRunner {
  /** Absent when the backend reads the slabs in place. */
  readonly device: DeviceExperts | undefined;
  private readonly staging: Staging | undefined;
  private readonly slabs: BufferHandle[] = [];
  /** The mark of the transfer stream after the latest upload. */
  private lastUpload = 0;

  constructor(
    private readonly backend: Backend,
    geometry: ExpertGeometry,
    private readonly board: LandingBoard,
    slabs: readonly Uint8Array[],
  ) {
    this.useSlabs(slabs);
    if (backend.info().sharesHostMemory) return;
    this.device = new DeviceExperts(backend, geometry, this.slabs, board.packedSlotBytes);
    this.staging = new Staging(backend, this.device, new OfferBoard(board));
  }

  /** Call between passes, when no copy touches a slab. Slabs are added and taken away only at the end of the list. */
  useSlabs(slabs: readonly Uint8Array[]): void {
    for (const handle of this.slabs.splice(slabs.length)) this.backend.free(handle);
    for (const slab of slabs.slice(this.slabs.length)) this.slabs.push(this.backend.wrap(slab));
  }

  /**
   * Returns once the last expert is queued, so that what follows is queued while it uploads.
   * The last few therefore never reach `onConsumed`; they are done when the next result has been read.
   */
  run(orders: readonly ExpertOrder[], compute: Compute, { onConsumed, onIdle }: RunListeners = {}): void {
    const { backend, board, device } = this;
    const unreported: Batch[] = [];
    let [seen, left] = [0, orders.length];
    const { cached, staged } = this.startLayer(orders);
    const takeAndUpload = (limit: number): Landing[] => {
      const landings: Landing[] = [];
      while (landings.length < limit) {
        const landing = board.take(seen, 1).at(0);
        if (!landing) break;
        seen++;
        if (!staged.has(landing.job)) landings.push(landing);
      }
      return this.upload(landings, orders);
    };
    const queue = (landings: readonly Landing[], uploaded: number): void => {
      left -= landings.length;
      const batch = this.queue(landings, orders, compute, uploaded, left === 0);
      if (onConsumed) unreported.push(batch);
    };

    let whole = takeAndUpload(FIRST_UPLOADS);
    device?.writeBack(orders.flatMap(({ victim }) => victim ?? []));
    for (const jobs of inBatches(cached, BATCH_LIMIT)) queue(jobs, 0);
    for (const jobs of inBatches([...staged.keys()], STAGED_BATCH))
      queue(jobs, Math.max(...jobs.map(({ job }) => staged.get(job) ?? 0)));
    for (; left > 0; whole = takeAndUpload(BATCH_LIMIT)) {
      while (unreported.length > 0 && backend.reached(unreported[0].stream, unreported[0].mark)) {
        onConsumed?.(unreported.splice(0, 1)[0].jobs);
      }
      if (whole.length > 0) queue(whole, this.lastUpload);
      else if (unreported.length > 0) backend.waitFor(unreported[0].stream, unreported[0].mark);
      else {
        onIdle?.();
        board.waitBeyond(seen, device !== undefined); // Beside a discrete GPU this thread has a core to spare.
      }
    }
  }

  /** How many experts `stage` has time to upload. */
  measureStagingRoom(): number {
    return this.staging?.measureRoom() ?? 0;
  }

  /** Uploads some of the experts that the next layer is likely to need, while its routes are being computed. */
  stage(offers: readonly StagedExpert[]): void {
    this.staging?.uploadLikely(offers, this.lastUpload);
  }

  /** Uploads some of those that it does need, while the coordinator plans it. */
  stageNeeded(): void {
    this.staging?.uploadNeeded();
  }

  /** Waits until no copy touches a slab. */
  settle(): void {
    drain(this.backend, Stream.transfer);
    drain(this.backend, Stream.download);
  }

  /** Waits for the pass's checks and write-backs, and returns whether a damaged expert had a part in it. */
  endPass(): boolean {
    if (!this.device) return false;
    this.settle();
    return this.device.takeDamage();
  }

  /** Returns the jobs that need no upload. The staged ones come in the order of their marks, and with them. */
  private startLayer(orders: readonly ExpertOrder[]): { cached: number[]; staged: Map<number, number> } {
    const cached = [...orders.keys()].filter((job) => orders[job].whereabouts === 'cached');
    const staged = new Map<number, number>();
    for (const [slot, mark] of this.staging?.marks ?? []) {
      const job = orders.findIndex(({ whereabouts, cacheSlot }) => whereabouts === 'offered' && cacheSlot === slot);
      if (job >= 0) staged.set(job, mark);
      this.lastUpload = mark;
    }
    this.device?.startLayer([...staged.keys()].map((job) => orders[job].cacheSlot));
    return { cached, staged };
  }

  /** Uploads what needs uploading, and returns the landings that complete an expert. */
  private upload(landings: readonly Landing[], orders: readonly ExpertOrder[]): Landing[] {
    const { device } = this;
    for (const { job, pieces, partFrom } of landings) {
      if (pieces.length > 0) device?.upload(job, orders[job].cacheSlot, pieces, partFrom);
    }
    const whole = landings.filter(({ partFrom }) => partFrom === undefined);
    if (device && whole.length > 0) this.lastUpload = this.backend.mark(Stream.transfer);
    return whole;
  }

  /** `uploaded` is the mark of the transfer stream at which these experts are on the device. */
  private queue(
    landings: readonly Landing[],
    orders: readonly ExpertOrder[],
    compute: Compute,
    uploaded: number,
    isLast: boolean,
  ): Batch {
    const { backend, device } = this;
    const jobs = landings.map(({ job }) => job);
    const outputs = jobs.map((job) => orders[job].outputs);
    if (!device) {
      const inSlabs = ({ pieces }: Landing): ExpertJob['pieces'] =>
        pieces.map(({ slab, offset, blocks }) => ({ buffer: this.slabs[slab], offset, blocks }));
      compute(landings.map((landing, index) => ({ pieces: inSlabs(landing), outputs: outputs[index] })));
      return { jobs, stream: Stream.compute, mark: backend.mark(Stream.compute) };
    }

    backend.holdUntil(Stream.compute, uploaded);
    const experts = device.unpack(jobs.map((job) => ({ job, cacheSlot: orders[job].cacheSlot })));
    compute(experts.map((expert, index) => ({ pieces: [device.locate(expert)], outputs: outputs[index] })));
    // The layer waits for uploads, and after the last upload for compute, so checks go on the other stream.
    const stream = isLast ? Stream.transfer : Stream.compute;
    device.check(stream, experts);
    device.noteUse(experts);
    return { jobs, stream: Stream.transfer, mark: uploaded };
  }
}
