// Takes one pass through the devices. It has the steps of a single GPU worker, sends each to the device that has its
// layer, and hands the rows over wherever the device changes. A step with no hand-over before it is sent at once.
import type { Remote } from '../../gpu-worker/channel.js';
import { blocksBefore } from '../../gpu-worker/models/k3/residual-stream.js';
import type { SegmentOrder } from '../../gpu-worker/models/k3/rows.js';
import type { K3Session } from '../../gpu-worker/session.js';
import { allEnded } from '../../gpu-worker/weights/loader.js';
import { sum } from '../../support/units.js';
import type { PassSteps } from '../layer-schedule.js';
import type { Devices } from './devices.js';

const ignore = (): void => undefined;

export class Relay implements PassSteps {
  /** The device that has the rows, or that they are on their way to. */
  private holder = 0;
  private heldSince = performance.now();
  /** The hand-over in progress, which the holder's steps must wait for. One that has failed stays. */
  private arrival: Promise<void> | undefined;
  /** By device, the first depth entry that it does not have in its final form. */
  private readonly firstLacking: number[];
  /** The devices that have run their last layer, and their leaving of the pass. */
  private readonly departures = new Map<number, Promise<void>>();
  private rows = 0;

  constructor(private readonly devices: Devices) {
    this.firstLacking = devices.gpus.map(() => 0);
  }

  beginPass = async (orders: readonly SegmentOrder[]): Promise<void> => {
    this.rows = sum(orders.map(({ ids }) => ids.length));
    this.heldSince = performance.now();
    await this.devices.onEach(({ k3 }, device) => {
      if (device === 0) return k3.beginPass(orders);
      void k3.prefetchFrom(0);
      return k3.beginPass(orders.map((order) => ({ ...order, embeddings: undefined })));
    });
  };

  dropSegment = (sequence: number): Promise<void> => {
    const staying = this.devices.gpus.filter((_, device) => !this.departures.has(device));
    // A device that fails here fails its next step too.
    return Promise.all(staying.map(({ k3 }) => k3.dropSegment(sequence))).then(ignore, ignore);
  };

  runDenseLayer: PassSteps['runDenseLayer'] = (layer) => this.at(layer, (k3) => k3.runDenseLayer(layer));

  attendAndRoute: PassSteps['attendAndRoute'] = (...step) => this.at(step[0], (k3) => k3.attendAndRoute(...step));

  prepareExperts: PassSteps['prepareExperts'] = (...step) => this.onHolder((k3) => k3.prepareExperts(...step));

  /** The guess is made from the layer before, so on that layer's device. */
  guessRoutes: PassSteps['guessRoutes'] = (...step) => this.onHolder((k3) => k3.guessRoutes(...step));

  applyExperts: PassSteps['applyExperts'] = (...step) => this.onHolder((k3) => k3.applyExperts(...step));

  finishPass: PassSteps['finishPass'] = () => {
    const { devices } = this;
    return this.at(devices.deviceOf.length, async (k3) => {
      if (this.departures.size > 0) await Promise.all(this.departures.values());
      const tokens = await k3.finishPass(devices.hasMetDamage);
      devices.hasMetDamage = false;
      this.countTime(0);
      return tokens;
    });
  };

  abandonPass = async (): Promise<void> => {
    await this.arrival?.catch(ignore);
    await Promise.allSettled(this.departures.values());
    await allEnded(this.devices.gpus.map(({ k3 }) => k3.abandonPass()));
  };

  /** Takes the rows to the device of `layer` first. The head, which comes after the last layer, is on the first. */
  private at<Result>(layer: number, step: (k3: Remote<K3Session>) => Promise<Result>): Promise<Result> {
    const device = this.devices.deviceOf.at(layer) ?? 0;
    if (device !== this.holder) {
      const arrival = (this.arrival = this.handOver(this.holder, device, layer));
      arrival.then(() => (this.arrival = undefined), ignore);
      this.holder = device;
    }
    return this.onHolder(step);
  }

  private onHolder<Result>(step: (k3: Remote<K3Session>) => Promise<Result>): Promise<Result> {
    const { k3 } = this.devices.gpus[this.holder];
    if (!this.arrival) return step(k3);
    const result = this.arrival.then(() => step(k3));
    result.catch(ignore); // Steps queued behind a failed one fail too, and by then nobody awaits them.
    return result;
  }

  private async handOver(from: number, to: number, layer: number): Promise<void> {
    const { config, gpus, deviceOf, handOvers, usage, carriesFeatures } = this.devices;
    const sender = gpus[from].k3;
    const lack = { layer, firstEntry: this.firstLacking[to], withFeatures: carriesFeatures };
    this.firstLacking[from] = blocksBefore(config, layer);
    const bytes = await handOvers.run(sender, gpus[to].k3, this.rows, lack);
    if (from !== 0 && !deviceOf.includes(from, layer)) this.depart(from);
    void sender.prefetchFrom(layer);
    this.countTime(from);
    usage[to].handOvers++;
    usage[to].handOverBytes += bytes;
  }

  private depart(device: number): void {
    const { devices } = this;
    const departure = devices.gpus[device].k3.leavePass().then((isDamaged) => {
      devices.hasMetDamage ||= isDamaged;
    });
    departure.catch(ignore); // `finishPass` reports it.
    this.departures.set(device, departure);
  }

  private countTime(device: number): void {
    const now = performance.now();
    this.devices.usage[device].passSeconds += (now - this.heldSince) / 1000;
    this.heldSince = now;
  }
}
