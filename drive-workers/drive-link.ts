// The coordinator's end of one drive worker: starts its thread, sends it batches of reads, and delivers their results.
import { once } from 'node:events';
import { MessageChannel, type MessagePort } from 'node:worker_threads';
import { messageOf } from '../support/errors.js';
import { dedicatedThread } from '../support/threads.js';
import { sharedClock } from './sources/direct-reader.js';
import type { DriveTask, FromDrive, TransferResult, PlannedRead, ToDrive, Transfer } from './drive-protocol.js';
import type { Drive } from './holder.js';

/** Called once; or, when a read is stuck, a second time if the read ever returns. */
export type OnResult = (result: TransferResult) => void;

export class DriveLink {
  /** Rejects if the thread cannot start. */
  readonly ready: Promise<unknown>;
  readonly #port: MessagePort;
  readonly #thread;
  readonly #ended: Promise<boolean>;
  readonly #listeners = new Map<number, OnResult>();
  #batch: Transfer[] = [];
  #nextId = 0;
  #crash: string | undefined;

  constructor(
    { path, limit, thread }: Drive,
    slabs: readonly Uint8Array[],
    hasSpareCores: boolean,
    private readonly afterBatch: () => void,
  ) {
    const { port1, port2: port } = new MessageChannel();
    this.#port = port1.on('message', (results: FromDrive) => this.#deliver(results));
    this.#thread = dedicatedThread<DriveTask, boolean>(thread?.module ?? 'drive-workers/drive-thread.js');
    const settings = thread?.settings;
    const task = this.#thread.run({ port, path, slabs, limit, hasSpareCores, settings }, { transferList: [port] });
    this.ready = Promise.race([once(port1, 'message'), task]);
    this.#ended = task.catch((error: unknown) => {
      this.#crash = `its thread ended: ${messageOf(error)}`;
      this.#failAll(this.#crash, true);
      return false;
    });
  }

  /** The read is sent with the next `flush`. */
  queue(read: PlannedRead, patient: boolean, onResult: OnResult): void {
    const id = this.#nextId++;
    this.#listeners.set(id, onResult);
    // Spelled out: spreading an object costs microseconds, and this is on every layer's critical path.
    const { file, offset, length, at, blockBytes, checksums, scaleBase, slab, roomOffset, roomBytes } = read;
    this.#batch.push({
      id,
      patient,
      file,
      offset,
      length,
      at,
      blockBytes,
      checksums,
      scaleBase,
      slab,
      roomOffset,
      roomBytes,
    });
  }

  flush(): void {
    if (this.#batch.length === 0) return;
    const crash = this.#crash;
    if (crash === undefined) this.#post(this.#batch);
    else queueMicrotask(() => this.#failAll(crash, false));
    this.#batch = [];
  }

  /** Resolves to whether every read has let go of the slabs. */
  async close(): Promise<boolean> {
    this.#listeners.clear();
    this.#post('close');
    const isQuiet = await this.#ended;
    this.#port.close();
    await this.#thread.destroy();
    return isQuiet;
  }

  #post(message: ToDrive): void {
    this.#port.postMessage(message);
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
