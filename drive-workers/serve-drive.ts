// A drive worker's main loop: hands each transfer to the drive's source, and reports the results in batches.
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../support/errors.js';
import { Deadline } from './deadline.js';
import { sharedClock } from './sources/direct-reader.js';
import {
  Stall,
  type DriveSource,
  type DriveTask,
  type TransferResult,
  type ToDrive,
  type Transfer,
  type WatchedSource,
} from './drive-protocol.js';
import { stayAwakeForLastReads } from './stay-awake.js';

export type { DriveTask };

const CLOSING_MS = 500;

const isWatched = (source: DriveSource): source is DriveSource & WatchedSource => source.giveUp !== undefined;

/** Ends when the supply closes, with whether every read has let go of the slabs. */
export async function serveDrive({ port, slabs, hasSpareCores }: DriveTask, source: DriveSource): Promise<boolean> {
  const memories = new Map(slabs.entries());
  const deadline = isWatched(source) ? new Deadline(source) : undefined;
  const running = new Set<Promise<void>>();
  let results: TransferResult[] = [];

  function send(): void {
    port.postMessage(results);
    results = [];
    if (hasSpareCores) stayAwakeForLastReads(running.size);
  }

  function report(result: TransferResult): void {
    // From inside a promise job, the next tick comes once all the reads that ended together have reported.
    if (results.push(result) === 1) process.nextTick(send);
  }

  async function perform(transfer: Transfer): Promise<void> {
    const { id, slab, roomOffset, roomBytes } = transfer;
    const stopWatching = deadline?.watch(transfer);
    try {
      const memory = memories.get(slab);
      if (!memory) throw new Error('its memory is not shared');
      const { direct, endedAt } = await source.read(transfer, memory.subarray(roomOffset, roomOffset + roomBytes));
      stopWatching?.();
      report({ id, direct, endedAt });
    } catch (error) {
      stopWatching?.();
      const returned = error instanceof Stall ? error.returned : undefined;
      const fault = { cause: messageOf(error), hung: error instanceof Stall, stuck: returned !== undefined };
      report({ id, direct: true, endedAt: sharedClock(), fault });
      if (!returned) return;
      await returned;
      report({ id, direct: true, endedAt: sharedClock(), fault: { ...fault, stuck: false } });
    }
  }

  function begin(transfer: Transfer): void {
    const done: Promise<void> = perform(transfer).then(() => void running.delete(done));
    running.add(done);
  }

  await new Promise<void>((close) => {
    port.on('message', (message: ToDrive) => {
      if (message === 'close') close();
      else if (Array.isArray(message)) message.forEach(begin);
      else if (message.memory) memories.set(message.slab, message.memory);
      else memories.delete(message.slab);
    });
    send();
  });
  source.close();
  await Promise.race([Promise.all(running), sleep(CLOSING_MS)]);
  return running.size === 0;
}
