// The coordinator's end of one drive's thread.
import { once } from 'node:events';
import { MessageChannel, type MessagePort } from 'node:worker_threads';
import { messageOf } from '../support/errors.js';
import { dedicatedThread } from '../support/threads.js';
import { sharedClock } from './sources/direct-reader.js';
import type { DriveTask, FromDrive, TransferResult, PlannedRead, ToDrive, Transfer } from './drive-protocol.js';
import type { Drive } from './holder.js';

/** Called once; or, when a read is stuck, a second time if it ever returns. */
export type OnOutcome = (outcome: TransferResult) => void;

export interface ReadManner extends Pick<Transfer, 'patient'> {
  readonly leavesChecks: boolean;
}

export class DriveLink {
  /** Rejects if the thread cannot start. */
  readonly ready: Promise<unknown>;
  readonly #port: MessagePort;
  readonly #thread;
  readonly #ended: Promise<boolean>;
  readonly #listeners = new Map<number, OnOutcome>();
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
    this.#port = port1.on('message', (outcomes: FromDrive) => this.#deliver(outcomes));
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

  /** It leaves with the next `flush`. */
  queue(read: PlannedRead, { patient, leavesChecks }: ReadManner, onOutcome: OnOutcome): void {
    const id = this.#nextId++;
    this.#listeners.set(id, onOutcome);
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
      checksums: leavesChecks ? undefined : checksums,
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

  #deliver(outcomes: FromDrive): void {
    for (const outcome of outcomes) {
      const listener = this.#listeners.get(outcome.id);
      if (!outcome.fault?.stuck) this.#listeners.delete(outcome.id);
      listener?.(outcome);
    }
    this.afterBatch();
  }

  #failAll(cause: string, stuck: boolean): void {
    const fault = { cause, hung: true, stuck };
    this.#deliver([...this.#listeners.keys()].map((id) => ({ id, direct: true, endedAt: sharedClock(), fault })));
    this.#listeners.clear();
  }
}
