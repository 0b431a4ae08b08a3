// Owns the matrices of one kind of stage (a layer's attention, or its MLP) for all layers, in the tiers of the memory plan.
//
// Stages that are not resident on the device pass through one streaming buffer per kind. The kinds take turns, so the
// next attention stage loads while this layer's MLP runs, and the next MLP stage while the attention runs.
import type { RangeReader } from '../../drive-workers/sources/range-reader.js';
import type { TensorLocation } from '../../model/types.js';
import { Stream, type Backend, type BufferHandle, type Tensor } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { HostWeightBuffer, weightBufferBytes, upload } from './buffers.js';
import type { WeightLoader } from './loader.js';

export type Tier = 'vram' | 'ram' | 'disk';

type Group = readonly TensorLocation[];

/** The size of a streaming buffer that any of these stages fits. */
const streamingBufferBytes = (groups: readonly Group[]): number => Math.max(0, ...groups.map(weightBufferBytes));

interface Arrival {
  readonly tensors: Tensor[];
  /** The mark of the transfer stream at which the upload is complete. */
  readonly mark: number;
}

export class StageStream {
  /** By layer, the matrices that stay in memory. Those in RAM beside a discrete GPU are uploaded for each use. */
  private readonly kept: (Tensor[] | undefined)[] = [];
  private readonly streamed: readonly number[];
  private readonly hostBuffer: HostWeightBuffer | undefined;
  private readonly deviceBuffer: BufferHandle | undefined;
  private occupant: { readonly layer: number; readonly arrival: Promise<Arrival> } | undefined;

  constructor(
    private readonly backend: Backend,
    private readonly reader: RangeReader,
    private readonly groups: readonly Group[],
    private readonly tiers: readonly Tier[],
  ) {
    const { sharesHostMemory } = backend.info();
    this.streamed = [...tiers.keys()].filter((layer) => tiers[layer] !== (sharesHostMemory ? 'ram' : 'vram'));
    const hostBytes = streamingBufferBytes(groups.filter((_, layer) => tiers[layer] === 'disk'));
    const deviceBytes = sharesHostMemory ? 0 : streamingBufferBytes(this.streamed.map((layer) => groups[layer]));
    if (hostBytes > 0) this.hostBuffer = new HostWeightBuffer(backend, hostBytes);
    if (deviceBytes > 0) this.deviceBuffer = backend.allocate(deviceBytes);
  }

  async load(loader: WeightLoader): Promise<void> {
    for (const [layer, group] of this.groups.entries()) {
      if (this.tiers[layer] === 'vram') this.kept[layer] = await loader.onDevice(group);
      if (this.tiers[layer] === 'ram') this.kept[layer] = await loader.inHostMemory(group);
    }
  }

  /** Every layer's matrices, if none is streamed. */
  get resident(): readonly (Tensor[] | undefined)[] | undefined {
    return this.streamed.length === 0 ? this.kept : undefined;
  }

  /** The layer's matrices. Those of a streamed layer stay valid only until the next `prefetchFrom`. */
  async acquire(layer: number): Promise<Tensor[]> {
    const kept = this.kept[layer];
    if (kept && !this.streamed.includes(layer)) return kept;
    const { tensors, mark } = await this.admit(layer).catch((error: unknown) => {
      this.occupant = undefined;
      throw error;
    });
    this.backend.holdUntil(Stream.compute, mark);
    return tensors;
  }

  /** Starts to load the first streamed stage from `layer` on, or else the first of the next pass. */
  prefetchFrom(layer: number): void {
    const next = this.streamed.find((candidate) => candidate >= layer) ?? this.streamed.at(0);
    // `acquire` reports a failure of this load.
    if (next !== undefined) this.admit(next).catch(() => undefined);
  }

  /** Waits until no read touches the streaming buffer, so that a pass after an abandoned one can start at any layer. */
  async settle(): Promise<void> {
    await this.occupant?.arrival.catch(() => (this.occupant = undefined));
  }

  private admit(layer: number): Promise<Arrival> {
    if (this.occupant?.layer !== layer) this.occupant = { layer, arrival: this.fill(layer) };
    return this.occupant.arrival;
  }

  private async fill(layer: number): Promise<Arrival> {
    const { backend, hostBuffer, deviceBuffer } = this;
    const vacated = backend.mark(Stream.compute);
    let tensors = this.kept[layer] ?? [];
    if (hostBuffer && this.tiers[layer] === 'disk') {
      drain(backend, deviceBuffer === undefined ? Stream.compute : Stream.transfer);
      tensors = await hostBuffer.read(this.reader, this.groups[layer]);
    }
    if (deviceBuffer === undefined) return { tensors, mark: 0 };
    backend.holdUntil(Stream.transfer, vacated);
    return { tensors: upload(backend, deviceBuffer, tensors), mark: backend.mark(Stream.transfer) };
  }
}
