// The coordinator's end of a GPU worker: starts its thread, and makes its services callable from here.
import { EventEmitter } from 'node:events';
import { MessageChannel, type MessagePort } from 'node:worker_threads';
import { Caller, type Remote } from '../gpu-worker/channel.js';
import type { DrafterService, TapService } from '../gpu-worker/models/drafters/service.js';
import type { K3Session } from '../gpu-worker/session.js';
import type { DeviceService, Notice } from '../gpu-worker/thread.js';
import { messageOf } from '../support/errors.js';
import { dedicatedThread } from '../support/threads.js';

export class Gpu extends EventEmitter<{
  loaded: [bytes: number];
  warning: [message: string];
  consumed: [jobs: number[]];
}> {
  readonly device: Remote<DeviceService>;
  readonly k3: Remote<K3Session>;
  /** The first device has `drafters`, and the others have `taps`. */
  readonly drafters: Remote<DrafterService>;
  readonly taps: Remote<TapService>;
  /** Carries the worker's requests to read streamed stages, which cannot wait behind the calls. */
  readonly spinePort: MessagePort;
  private readonly thread = dedicatedThread('gpu-worker/thread.js');
  private readonly caller: Caller;
  private readonly ended: Promise<unknown>;

  constructor() {
    super();
    const { port1, port2 } = new MessageChannel();
    this.caller = new Caller(port1, (message) => {
      const notice = message as Notice;
      if ('consumedJobs' in notice) this.emit('consumed', notice.consumedJobs);
      else if ('warning' in notice) this.emit('warning', notice.warning);
      else this.emit('loaded', notice.loadedBytes);
    });
    this.device = this.caller.remote('device');
    this.k3 = this.caller.remote('k3');
    this.drafters = this.caller.remote('drafters');
    this.taps = this.caller.remote('taps');
    const onCrash = (error: unknown): void =>
      this.caller.close(new Error(`the GPU worker failed: ${messageOf(error)}`));
    this.thread.on('error', onCrash);
    const spine = new MessageChannel();
    this.spinePort = spine.port1;
    const ports = { port: port2, spinePort: spine.port2 };
    this.ended = this.thread.run(ports, { transferList: Object.values(ports) }).catch(onCrash);
  }

  async close(): Promise<void> {
    this.caller.close(new Error('the engine is closed'));
    this.spinePort.close();
    await this.ended;
    await this.thread.destroy();
  }
}
