// Runs a layer's experts in the order in which they land, and reports when their slab slots are no longer needed.
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { Stream, type Backend, type BufferHandle, type ExpertJob } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { DeviceExperts, type StagedExpert, type WriteBack } from './device-experts.js';
import { UPLOAD_RING_SLOTS } from './device-slots.js';
import type { Landing, LandingBoard } from './landing-board.js';

/** One expert that a layer needs. Its index among the layer's orders is called its job. */
export interface ExpertOrder {
  /** The expert outputs that it is to compute, each `row × perToken + choice`. */
  readonly outputs: Int32Array;
  /** The VRAM cache slot that holds the expert, or is to hold it. */
  readonly cacheSlot?: number;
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

export class ExpertRunner {
  /** Absent when the backend reads the slabs in place. */
  readonly device: DeviceExperts | undefined;
  private readonly slabs: BufferHandle[] = [];

  constructor(
    private readonly backend: Backend,
    geometry: ExpertGeometry,
    private readonly board: LandingBoard,
    slabs: readonly Uint8Array[],
  ) {
    this.useSlabs(slabs);
    if (!backend.info().sharesHostMemory)
      this.device = new DeviceExperts(backend, geometry, this.slabs, board.packedSlotBytes);
  }

  /** Call between passes. Slabs are added and taken away only at the end of the list. */
  useSlabs(slabs: readonly Uint8Array[]): void {
    const { backend } = this;
    if (slabs.length < this.slabs.length)
      for (const stream of [Stream.transfer, Stream.compute]) drain(backend, stream);
    for (const handle of this.slabs.splice(slabs.length)) backend.free(handle);
    for (const slab of slabs.slice(this.slabs.length)) this.slabs.push(backend.wrap(slab));
  }

  /**
   * Returns once the last expert is queued, so that what follows is queued while it uploads.
   * The last few therefore never reach `onConsumed`; they are done when the next result has been read.
   */
  run(orders: readonly ExpertOrder[], compute: Compute, { onConsumed, onIdle }: RunListeners = {}): void {
    const { backend, board } = this;
    const unreported: Batch[] = [];
    this.device?.startLayer();
    const victims = orders.flatMap(({ victim }) => victim ?? []);
    for (let seen = 0, left = orders.length; left > 0;) {
      while (unreported.length > 0 && backend.reached(unreported[0].stream, unreported[0].mark)) {
        onConsumed?.(unreported.splice(0, 1)[0].jobs);
      }
      const landings = board.take(seen, BATCH_LIMIT);
      seen += landings.length;
      const whole = this.upload(landings, orders);
      this.device?.writeBack(victims.splice(0)); // After the first uploads, which the layer will wait for.
      left -= whole.length;
      if (whole.length > 0) {
        const batch = this.queue(whole, orders, compute, left === 0);
        if (onConsumed) unreported.push(batch);
      } else if (unreported.length > 0) backend.waitFor(unreported[0].stream, unreported[0].mark);
      else {
        onIdle?.();
        board.waitBeyond(seen, this.device !== undefined); // Beside a discrete GPU this thread has a core to spare.
      }
    }
  }

  /** Uploads experts that the next layer is likely to need. */
  stage(experts: readonly StagedExpert[]): void {
    for (const expert of experts) this.device?.stage(expert);
  }

  /** Waits until no copy touches a slab. */
  settle(): void {
    drain(this.backend, Stream.transfer);
  }

  /** Uploads what needs uploading, and returns the landings that complete an expert. */
  private upload(landings: readonly Landing[], orders: readonly ExpertOrder[]): Landing[] {
    const { device } = this;
    for (const { job, pieces, partFrom } of landings) {
      if (pieces.length > 0) device?.upload(job, orders[job].cacheSlot, pieces, partFrom);
    }
    return landings.filter(({ partFrom }) => partFrom === undefined);
  }

  private queue(
    landings: readonly Landing[],
    orders: readonly ExpertOrder[],
    compute: Compute,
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

    const mark = backend.mark(Stream.transfer);
    backend.holdUntil(Stream.compute, mark);
    const experts = jobs.map((job) => device.unpack(job, orders[job].cacheSlot));
    compute(experts.map((expert, index) => ({ pieces: [device.locate(expert)], outputs: outputs[index] })));
    // The layer waits for uploads, and after the last upload for compute, so checks go on the other stream.
    const stream = isLast ? Stream.transfer : Stream.compute;
    for (const expert of experts) device.check(stream, expert);
    device.noteUse(experts);
    return { jobs, stream: Stream.transfer, mark };
  }
}
