// The coordinator's end of one drive worker: starts its thread, sends it batches of reads, and delivers their results.
import { MessageChannel } from 'node:worker_threads';
import { messageOf } from '../support/errors.js';
import { dedicatedThread } from '../support/threads.js';
import type {
  DriveTask,
  FromDrive,
  Patience,
  PlannedRead,
  Port,
  Sharing,
  ToDrive,
  Transfer,
  TransferResult,
} from './drive-protocol.js';
import type { Drive } from './holder.js';
import { sharedClock } from './sources/direct-reader.js';

/** Called once; or, when a read is stuck, a second time if the read ever returns. */
export type OnResult = (result: TransferResult) => void;

export interface DriveWorker {
  readonly port: Port<ToDrive, FromDrive>;
  /** What `serveDrive` returns. */
  readonly ended: Promise<boolean>;
  destroy(): Promise<void>;
}

export type StartWorker = (drive: Drive, task: Omit<DriveTask, 'port'>) => DriveWorker;

export const startThread: StartWorker = (drive, task) => {
  const { port1, port2 } = new MessageChannel();
  const thread = dedicatedThread<DriveTask, boolean>(drive.thread?.module ?? 'drive-workers/drive-thread.js');
  return {
    port: port1,
    ended: thread.run({ ...task, port: port2 }, { transferList: [port2] }),
    destroy() {
      port1.close();
      return thread.destroy();
    },
  };
};

export class DriveLink {
  /** Rejects if the thread cannot start. */
  readonly ready: Promise<unknown>;
  readonly #ended: Promise<boolean>;
  readonly #listeners = new Map<number, OnResult>();
  #batch: Transfer[] = [];
  #nextId = 0;
  #crash: string | undefined;

  constructor(
    private readonly worker: DriveWorker,
    private readonly afterBatch: () => void,
  ) {
    this.ready = new Promise((resolve, reject) => {
      worker.port.on('message', (results) => {
        resolve(undefined);
        this.#deliver(results);
      });
      worker.ended.then(resolve, reject);
    });
    this.#ended = worker.ended.catch((error: unknown) => {
      this.#crash = `its thread ended: ${messageOf(error)}`;
      this.#failAll(this.#crash, true);
      return false;
    });
  }

  /** The read is sent with the next `flush`. */
  queue(read: PlannedRead, { patient, leastRate }: Patience, onResult: OnResult): void {
    const id = this.#nextId++;
    this.#listeners.set(id, onResult);
    const isOnlyBytes = !read.checksums && !read.unpacks && read.scaleBase < 0;
    // Spelled out: spreading an object costs microseconds, and this is on every layer's critical path.
    this.#batch.push({
      id,
      patient,
      leastRate,
      file: read.file,
      offset: read.offset,
      length: read.length,
      at: read.at,
      // A reading thread that neither checks nor decodes the blocks need not be told where they end.
      blockBytes: isOnlyBytes ? undefined : read.blockBytes,
      checksums: read.checksums,
      scaleBase: read.scaleBase,
      storedBytes: isOnlyBytes ? undefined : read.storedBytes,
      unpacks: read.unpacks,
      slab: read.slab,
      roomOffset: read.roomOffset,
      roomBytes: read.roomBytes,
    });
  }

  flush(): void {
    if (this.#batch.length === 0) return;
    const crash = this.#crash;
    if (crash === undefined) this.worker.port.postMessage(this.#batch);
    else queueMicrotask(() => this.#failAll(crash, false));
    this.#batch = [];
  }

  share(sharing: Sharing): void {
    this.worker.port.postMessage(sharing);
  }

  /** Resolves to whether every read has let go of its memory. */
  async close(): Promise<boolean> {
    this.#listeners.clear();
    this.worker.port.postMessage('close');
    const isQuiet = await this.#ended;
    await this.worker.destroy();
    return isQuiet;
  }

  #deliver(results: FromDrive): void {
    for (const result of results) {
      const listener = this.#listeners.get(result.id);
      if (!result.fault?.stuck) this.#listeners.delete(result.id);
      listener?.(result);
    }
    this.afterBatch();
  }

  #failAll(cause: string, stuck: boolean): void {
    const fault = { cause, hung: true, stuck };
    this.#deliver([...this.#listeners.keys()].map((id) => ({ id, direct: true, endedAt: sharedClock(), fault })));
    this.#listeners.clear();
  }
}
