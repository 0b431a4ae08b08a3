// The GPU worker's entry point: it opens a device, loads its share of K3 and answers the coordinator's calls.
import type { MessagePort } from 'node:worker_threads';
import { RangeReader } from '../drive-workers/sources/range-reader.js';
import type { K3Config, Spine } from '../model/types.js';
import type { Backend, BackendInfo } from './backend/backend.js';
import { postNotice, serve } from './channel.js';
import { openBackend, type BackendChoice } from './backend/device.js';
import { DrafterService, TapService } from './models/drafters/service.js';
import { K3Model, type ModelLimits } from './models/k3/model.js';
import type { Share } from './models/k3/share.js';
import { K3Weights } from './models/k3/weights.js';
import { K3Session } from './session.js';
import { WeightLoader } from './weights/loader.js';
import { MatrixReader } from './weights/matrix-reader.js';
import { SpineLink } from './weights/spine-link.js';
import type { Tier } from './weights/stage-stream.js';

export type Notice =
  { readonly loadedBytes: number } | { readonly warning: string } | { readonly consumedJobs: number[] };

export interface DeviceReport extends BackendInfo {
  readonly freeBytes: number;
}

export class DeviceService {
  /** The services that `load` made, by the names that the coordinator's calls give. */
  readonly services = new Map<string, object>();
  private backend: Backend | undefined;
  private weights: K3Weights | undefined;
  private readonly reader = new RangeReader();

  constructor(
    private readonly link: SpineLink,
    private readonly notify: (notice: Notice) => void,
  ) {}

  /** Closes any device that is open first, so that it also recovers from a device failure. */
  async open(choice: BackendChoice): Promise<void> {
    await this.unload();
    this.backend = openBackend(choice);
  }

  report(): DeviceReport {
    const backend = this.opened();
    return { ...backend.info(), freeBytes: backend.memory().free };
  }

  async load(config: K3Config, spine: Spine, share: Share, tiers: readonly Tier[], limits: ModelLimits): Promise<void> {
    const [backend, link] = [this.opened(), this.link];
    const reader = new MatrixReader(this.reader, (warning) => this.notify({ warning }));
    const loader = new WeightLoader(backend, reader, (loadedBytes) => this.notify({ loadedBytes }));
    this.weights = await K3Weights.load({ backend, link, loader, config, spine, share }, tiers);
    const model = new K3Model(backend, config, this.weights, limits);
    this.services.set('k3', new K3Session(model, (consumedJobs) => this.notify({ consumedJobs })));
    if (share.isFirst) this.services.set('drafters', new DrafterService(model, loader));
    else this.services.set('taps', new TapService(model, loader));
  }

  /** Evicts layers, or brings them back, between two passes. */
  async placeLayers(tiers: readonly Tier[]): Promise<void> {
    if (!this.weights) throw new Error('the model is not loaded');
    await this.weights.placeLayers(tiers);
  }

  /** The host memory that the system would not pin, whose uploads the driver must stage. */
  unpinnedBytes(): number {
    return this.backend?.memory().unpinnedBytes ?? 0;
  }

  async close(): Promise<void> {
    await this.unload();
    this.reader.close();
  }

  /** Closes the device, and keeps the thread. */
  async unload(): Promise<void> {
    await this.weights?.close();
    this.services.clear();
    const { backend } = this;
    this.backend = this.weights = undefined;
    backend?.close();
  }

  private opened(): Backend {
    if (!this.backend) throw new Error('no device is open');
    return this.backend;
  }
}

export default async function run({ port, spinePort }: { port: MessagePort; spinePort: MessagePort }): Promise<void> {
  const device = new DeviceService(new SpineLink(spinePort), (notice) => postNotice(port, notice));
  await serve(port, (name) => {
    const service = name === 'device' ? device : device.services.get(name);
    if (!service) throw new Error('the model is not loaded');
    return service;
  });
  await device.close();
}
