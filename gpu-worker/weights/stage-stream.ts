// One kind of stage (attention, or MLP) of every layer, wherever the memory plan put it.
//
// Stages that the device cannot keep pass through one slot per kind. The kinds take turns, so the next attention
// stage loads while this layer's MLP runs, and the next MLP stage while the attention runs.
import type { RangeReader } from '../../drive-workers/sources/range-reader.js';
import type { TensorLocation } from '../../model/types.js';
import { Stream, type Backend, type BufferHandle, type Tensor } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { HostWeightBuffer, weightBufferBytes, upload } from './buffers.js';
import type { WeightLoader } from './loader.js';

export type Tier = 'vram' | 'ram' | 'disk';

type Group = readonly TensorLocation[];

/** The slot that streaming these stages needs. */
export const slotBytes = (groups: readonly Group[]): number => Math.max(0, ...groups.map(weightBufferBytes));

interface Arrival {
  readonly tensors: Tensor[];
  /** On the transfer stream. */
  readonly mark: number;
}

export class StageStream {
  /** Per layer: usable as it is, or (in RAM beside a discrete GPU) ready to upload. */
  private readonly kept: (Tensor[] | undefined)[] = [];
  private readonly streamed: readonly number[];
  private readonly hostSlot: HostWeightBuffer | undefined;
  private readonly deviceSlot: BufferHandle | undefined;
  private occupant: { readonly layer: number; readonly arrival: Promise<Arrival> } | undefined;

  constructor(
    private readonly backend: Backend,
    private readonly reader: RangeReader,
    private readonly groups: readonly Group[],
    private readonly tiers: readonly Tier[],
  ) {
    const { sharesHostMemory } = backend.info();
    this.streamed = [...tiers.keys()].filter((layer) => tiers[layer] !== (sharesHostMemory ? 'ram' : 'vram'));
    const hostBytes = slotBytes(groups.filter((_, layer) => tiers[layer] === 'disk'));
    const deviceBytes = sharesHostMemory ? 0 : slotBytes(this.streamed.map((layer) => groups[layer]));
    if (hostBytes > 0) this.hostSlot = new HostWeightBuffer(backend, hostBytes);
    if (deviceBytes > 0) this.deviceSlot = backend.allocate(deviceBytes);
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

  /** The layer's matrices, good until the next `prefetchFrom`. */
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

  /** Starts on the first streamed stage from `layer` on, or else on the next pass's first. */
  prefetchFrom(layer: number): void {
    const next = this.streamed.find((candidate) => candidate >= layer) ?? this.streamed.at(0);
    // A failure comes back from `acquire`.
    if (next !== undefined) this.admit(next).catch(() => undefined);
  }

  /** Waits until no read touches the slot. A pass that was cut short must, since the next one starts elsewhere. */
  async settle(): Promise<void> {
    await this.occupant?.arrival.catch(() => (this.occupant = undefined));
  }

  private admit(layer: number): Promise<Arrival> {
    if (this.occupant?.layer !== layer) this.occupant = { layer, arrival: this.fill(layer) };
    return this.occupant.arrival;
  }

  private async fill(layer: number): Promise<Arrival> {
    const { backend, hostSlot, deviceSlot } = this;
    const vacated = backend.mark(Stream.compute);
    let tensors = this.kept[layer] ?? [];
    if (hostSlot && this.tiers[layer] === 'disk') {
      drain(backend, deviceSlot === undefined ? Stream.compute : Stream.transfer);
      tensors = await hostSlot.read(this.reader, this.groups[layer]);
    }
    if (deviceSlot === undefined) return { tensors, mark: 0 };
    backend.holdUntil(Stream.transfer, vacated);
    return { tensors: upload(backend, deviceSlot, tensors), mark: backend.mark(Stream.transfer) };
  }
}
