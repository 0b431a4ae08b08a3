// Owns the streaming buffer in host memory into which the drives read one kind of stage, a layer at a time.
//
// A stage is asked for as soon as the buffer is free, as a prefetch, so that it uses the drive time that the experts
// leave. It becomes a demand read when the pass is waiting for it.
import { UserError } from '../../support/errors.js';
import type { Backend, Tensor } from '../backend/backend.js';
import { HostWeightBuffer, type HostPlace } from './buffers.js';
import { allEnded } from './loader.js';
import type { MatrixReader } from './matrix-reader.js';
import type { MatrixRead, NamedMatrix, SpineLink } from './spine-link.js';

/** How many buffers one stage may lose to reads that never return, before its pass fails. */
const MAX_LOST_BUFFERS = 2;

interface Reading {
  readonly layer: number;
  readonly reads: readonly MatrixRead[];
  readonly arrivals: readonly Promise<Tensor>[];
}

export class DiskStages {
  private buffer: HostWeightBuffer;
  /** The number under which the drives know the buffer. */
  private shared: number;
  private isLost = false;
  private reading: Reading | undefined;
  private neededLayer: number | undefined;
  /** The packed matrices that no drive has, and whose copy could not be mended. */
  private readonly unreadable = new Set<string>();

  constructor(
    private readonly backend: Backend,
    private readonly reader: MatrixReader,
    private readonly link: SpineLink,
    private readonly groups: readonly (readonly NamedMatrix[])[],
    readonly bytes: number,
  ) {
    this.buffer = new HostWeightBuffer(backend, bytes);
    this.shared = link.share(this.buffer.memory);
  }

  get isIdle(): boolean {
    return this.reading === undefined;
  }

  /** Starts to read a layer's stage. The caller sees to it that the device has finished with the buffer. */
  start(layer: number): Reading {
    if (this.isLost) this.replaceBuffer();
    const priority = layer === this.neededLayer ? 'demand' : 'prefetch';
    const group = this.groups[layer];
    const reads: MatrixRead[] = [];
    const arrivals = this.buffer.places(group).map((place, at) => {
      const { name } = group[at];
      if (this.unreadable.has(name)) return this.repack(group[at], place);
      const read = this.link.read({ name, buffer: this.shared, offset: place.offset, priority });
      reads.push(read);
      return this.arrival(read, group[at], place);
    });
    for (const arrival of arrivals) arrival.catch(() => undefined); // `take` reports a failure.
    return (this.reading = { layer, reads, arrivals });
  }

  /** Hands each of the layer's matrices to `use` as it lands, and starts the read if `start` has not. */
  async take(layer: number, use: (tensor: Tensor, index: number) => Tensor): Promise<Tensor[]> {
    if (this.reading && this.reading.layer !== layer) await this.settle();
    for (let losses = 0; ; losses++) {
      const { arrivals } = this.reading ?? this.start(layer);
      try {
        return await allEnded(arrivals.map(async (arrival, index) => use(await arrival, index)));
      } catch (error) {
        if (!this.isLost || losses === MAX_LOST_BUFFERS) throw error;
      } finally {
        this.reading = undefined;
      }
    }
  }

  /** Says which layer the pass is waiting for, if any. */
  need(layer: number | undefined): void {
    this.neededLayer = layer;
    if (layer !== undefined) this.promote();
  }

  /** Waits for a read that nobody has taken, and forgets it. */
  async settle(): Promise<void> {
    this.promote();
    await Promise.allSettled(this.reading?.arrivals ?? []);
    this.reading = undefined;
  }

  unshare(): void {
    this.link.unshare(this.shared);
  }

  free(): void {
    this.unshare();
    this.buffer.free();
  }

  private promote(): void {
    for (const read of this.reading?.reads ?? []) read.promote();
  }

  private async arrival(read: MatrixRead, location: NamedMatrix, place: HostPlace): Promise<Tensor> {
    const fault = await read.ended;
    if (!fault) return place.tensor;
    this.isLost ||= fault.isBufferLost;
    if (fault.isBufferLost || !location.packed) throw new UserError(fault.message);
    return this.repack(location, place);
  }

  private async repack(location: NamedMatrix, { span, tensor }: HostPlace): Promise<Tensor> {
    if (await this.reader.repack(location, span)) this.unreadable.delete(location.name);
    else this.unreadable.add(location.name);
    return tensor;
  }

  private replaceBuffer(): void {
    this.free();
    this.buffer = new HostWeightBuffer(this.backend, this.bytes);
    this.shared = this.link.share(this.buffer.memory);
    this.isLost = false;
  }
}
