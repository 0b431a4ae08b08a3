// The GPU worker's entry point: it opens the device, loads K3 and answers the coordinator's calls.
import type { MessagePort } from 'node:worker_threads';
import { RangeReader } from '../drive-workers/sources/range-reader.js';
import type { K3Config, Spine } from '../model/types.js';
import type { Backend, BackendInfo } from './backend/backend.js';
import { postNotice, serve } from './channel.js';
import { openBackend, type BackendChoice } from './backend/device.js';
import { DrafterService } from './models/drafters/service.js';
import { K3Model, type ModelLimits } from './models/k3/model.js';
import { K3Weights } from './models/k3/weights.js';
import { K3Session } from './session.js';
import { WeightLoader } from './weights/loader.js';
import type { Tier } from './weights/stage-stream.js';

export type Notice = { readonly loadedBytes: number } | { readonly consumedJobs: number[] };

export interface DeviceReport extends BackendInfo {
  readonly freeBytes: number;
}

export class DeviceService {
  /** The services that `load` made, by the names that the coordinator's calls give. */
  readonly services = new Map<string, object>();
  private backend: Backend | undefined;
  private weights: K3Weights | undefined;
  private readonly reader = new RangeReader();

  constructor(private readonly notify: (notice: Notice) => void) {}

  /** Closes any device that is open first, so that it also recovers from a device failure. */
  async open(choice: BackendChoice): Promise<DeviceReport> {
    await this.unload();
    this.backend = openBackend(choice);
    return { ...this.backend.info(), freeBytes: this.backend.memory().free };
  }

  async load(config: K3Config, spine: Spine, tiers: readonly Tier[], limits: ModelLimits): Promise<void> {
    const { backend, reader } = this;
    if (!backend) throw new Error('no device is open');
    const loader = new WeightLoader(backend, reader, (loadedBytes) => this.notify({ loadedBytes }));
    this.weights = await K3Weights.load({ backend, reader, loader, config, spine }, tiers);
    const model = new K3Model(backend, config, this.weights, limits);
    this.services.set('k3', new K3Session(model, (consumedJobs) => this.notify({ consumedJobs })));
    this.services.set('drafters', new DrafterService(model, loader));
  }

  async close(): Promise<void> {
    await this.unload();
    this.reader.close();
  }

  private async unload(): Promise<void> {
    await this.weights?.settle();
    this.services.clear();
    const { backend } = this;
    this.backend = this.weights = undefined;
    backend?.close();
  }
}

export default async function run({ port }: { port: MessagePort }): Promise<void> {
  const device = new DeviceService((notice) => postNotice(port, notice));
  await serve(port, (name) => {
    const service = name === 'device' ? device : device.services.get(name);
    if (!service) throw new Error('the model is not loaded');
    return service;
  });
  await device.close();
}
