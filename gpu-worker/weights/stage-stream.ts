// Owns the matrices of one kind of stage (a layer's attention, or its MLP) for a device's layers, in the tiers of the memory plan.
//
// Stages that are not resident on the device pass through one streaming buffer per kind. The kinds take turns, so the
// next attention stage loads while this layer's MLP runs, and the next MLP stage while the attention runs.
import { asStreamed } from '../../model/spine-packing.js';
import { Stream, type Backend, type BufferHandle, type Tensor } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { spanOffsets, upload, weightBufferBytes } from './buffers.js';
import { DiskStages } from './disk-stages.js';
import type { LoadedGroup, WeightLoader } from './loader.js';
import type { NamedMatrix, SpineLink } from './spine-link.js';

export type Tier = 'vram' | 'ram' | 'disk';

type Group = readonly NamedMatrix[];

interface Arrival {
  readonly tensors: readonly Tensor[];
  /** The mark of the transfer stream at which the upload is complete. */
  readonly mark: number;
}

/** The first of `layers` from `layer` on, or else the first of the next pass. */
const nextOf = (layers: readonly number[], layer: number): number | undefined =>
  layers.find((candidate) => candidate >= layer) ?? layers.at(0);

export class StageStream {
  /** By layer, the matrices that stay in memory. Those in RAM beside a discrete GPU are uploaded for each use. */
  private readonly kept: (LoadedGroup | undefined)[] = [];
  private readonly streamedGroups: readonly Group[];
  private readonly uploads: boolean;
  private tiers: readonly (Tier | undefined)[] = [];
  /** The layers that are not resident on the device, and those of them that come from the drives. */
  private streamed: readonly number[] = [];
  private onDisk: readonly number[] = [];
  private disk: DiskStages | undefined;
  /** The mark of the transfer stream at which the last upload from `disk`'s buffer is complete. */
  private diskUploaded = 0;
  private deviceBuffer: { readonly handle: BufferHandle; readonly bytes: number } | undefined;
  private occupant: { readonly layer: number; readonly arrival: Promise<Arrival> } | undefined;

  constructor(
    private readonly backend: Backend,
    private readonly loader: WeightLoader,
    private readonly link: SpineLink,
    private readonly groups: readonly Group[],
  ) {
    this.uploads = !backend.info().sharesHostMemory;
    this.streamedGroups = groups.map((group) => group.map(asStreamed));
  }

  /** Frees all that `tiers` has no use for; another device's layer has none. Call it between `settle` and `load`. */
  evict(tiers: readonly (Tier | undefined)[]): void {
    for (const [layer, tier] of tiers.entries()) {
      if (tier === this.tiers[layer]) continue;
      this.kept[layer]?.free();
      this.kept[layer] = undefined;
    }
    this.tiers = tiers;
    const resident = this.uploads ? 'vram' : 'ram';
    this.streamed = [...tiers.keys()].filter((layer) => tiers[layer] && tiers[layer] !== resident);
    this.onDisk = this.streamed.filter((layer) => tiers[layer] === 'disk');
    this.occupant = undefined;
    if (this.disk && this.disk.bytes !== this.bufferBytes(this.onDisk)) {
      this.disk.free();
      this.disk = undefined;
    }
    if (this.deviceBuffer && this.deviceBuffer.bytes !== this.bufferBytes(this.streamed)) {
      this.backend.free(this.deviceBuffer.handle);
      this.deviceBuffer = undefined;
    }
  }

  /** Makes the streaming buffers, and loads the stages that are to stay in memory and are not there yet. */
  async load(): Promise<void> {
    const { backend, loader, link } = this;
    const [hostBytes, bytes] = [this.bufferBytes(this.onDisk), this.bufferBytes(this.streamed)];
    if (hostBytes > 0) this.disk ??= new DiskStages(backend, loader.reader, link, this.streamedGroups, hostBytes);
    if (bytes > 0 && this.uploads) this.deviceBuffer ??= { handle: backend.allocate(bytes), bytes };
    for (const [layer, group] of this.groups.entries()) {
      if (this.tiers[layer] === 'vram') this.kept[layer] ??= await loader.onDevice(group);
      if (this.tiers[layer] === 'ram') this.kept[layer] ??= await loader.inHostMemory(group);
    }
  }

  get isResident(): boolean {
    return this.streamed.length === 0;
  }

  /** The layer's matrices, if no layer is streamed. */
  resident(layer: number): readonly Tensor[] | undefined {
    return this.isResident ? this.kept.at(layer)?.tensors : undefined;
  }

  /** The layer's matrices. Those of a streamed layer stay valid only until the next `prefetchFrom`. */
  async acquire(layer: number): Promise<readonly Tensor[]> {
    const kept = this.kept[layer];
    if (kept && !this.streamed.includes(layer)) return kept.tensors;
    if (!kept) this.disk?.need(layer);
    try {
      const { tensors, mark } = await this.admit(layer);
      this.backend.holdUntil(Stream.compute, mark);
      return tensors;
    } catch (error) {
      this.occupant = undefined;
      throw error;
    } finally {
      this.disk?.need(undefined);
    }
  }

  /**
   * Starts to load the first streamed stage from `layer` on, or else the first of the next pass. With `isNeededNow`, the
   * stage of `layer` itself is read ahead of that layer's experts, which cannot run without it.
   */
  prefetchFrom(layer: number, isNeededNow = false): void {
    const next = nextOf(this.streamed, layer);
    if (next === undefined) return;
    this.link.poll();
    if (isNeededNow && next === layer && !this.kept[layer]) this.disk?.need(layer);
    this.admit(next).catch(() => undefined); // `acquire` reports a failure of this load.
    this.readAhead(next);
  }

  /** Whether `prefetchFrom` this layer would start with an upload, and not with a read. */
  isNextInRam(layer: number): boolean {
    const next = nextOf(this.streamed, layer);
    return next !== undefined && this.tiers[next] === 'ram';
  }

  /** Waits until no read touches the streaming buffer, so that a pass after an abandoned one can start at any layer. */
  async settle(): Promise<void> {
    this.disk?.need(this.occupant?.layer);
    await this.occupant?.arrival.catch(() => (this.occupant = undefined));
    this.disk?.need(undefined);
    await this.disk?.settle();
  }

  close(): void {
    this.disk?.unshare();
  }

  /** The size of a streaming buffer that this stage of any of these layers fits. */
  private bufferBytes(layers: readonly number[]): number {
    return Math.max(0, ...layers.map((layer) => weightBufferBytes(this.streamedGroups[layer])));
  }

  /** While stages come from RAM, the host's streaming buffer is free for the next one that is on disk. */
  private readAhead(layer: number): void {
    const next = nextOf(this.onDisk, layer);
    if (next === undefined || this.tiers[layer] === 'disk' || !this.disk?.isIdle) return;
    if (this.backend.reached(Stream.transfer, this.diskUploaded)) this.disk.start(next);
  }

  private admit(layer: number): Promise<Arrival> {
    if (this.occupant?.layer !== layer) this.occupant = { layer, arrival: this.fill(layer) };
    return this.occupant.arrival;
  }

  private async fill(layer: number): Promise<Arrival> {
    const { backend, deviceBuffer } = this;
    if (!deviceBuffer) {
      drain(backend, Stream.compute);
      return { tensors: await this.fromDisk(layer, (tensor) => tensor), mark: 0 };
    }
    backend.holdUntil(Stream.transfer, backend.mark(Stream.compute));
    const offsets = spanOffsets(this.streamedGroups[layer]);
    const toDevice = (tensor: Tensor, at: number): Tensor => upload(backend, tensor, deviceBuffer.handle, offsets[at]);
    const kept = this.kept[layer];
    if (kept) return { tensors: kept.tensors.map(toDevice), mark: backend.mark(Stream.transfer) };
    backend.waitFor(Stream.transfer, this.diskUploaded);
    const tensors = await this.fromDisk(layer, toDevice).finally(
      () => (this.diskUploaded = backend.mark(Stream.transfer)),
    );
    return { tensors, mark: this.diskUploaded };
  }

  private fromDisk(layer: number, use: (tensor: Tensor, index: number) => Tensor): Promise<Tensor[]> {
    if (!this.disk) throw new Error('the layers have not been placed');
    return this.disk.take(layer, use);
  }
}
