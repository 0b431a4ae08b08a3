// The drive worker of an emulated drive: the production one, with a drive's latency added to its rate limit.
import { serveDrive, type DriveTask } from '../../drive-workers/serve-drive.js';
import type { ReadResult, Throttle } from '../../drive-workers/sources/direct-reader.js';
import { FileSource } from '../../drive-workers/sources/file-source.js';
import type { MemoryRange } from '../../drive-workers/sources/io-addon.js';
import { randomNumbers } from '../../placement/simulator/workload.js';
import { delayOf } from './latency-tail.js';

const LATENCY_SECONDS = 1e-4;

/** The seed of the drive's latency tail, if it has one. */
export type EmulationSettings = number | undefined;

class SourceWithTail extends FileSource {
  constructor(
    throttle: Throttle,
    private readonly random: () => number,
  ) {
    super(throttle);
  }

  override read(extent: MemoryRange, room: Uint8Array): Promise<ReadResult> {
    return super.read(Object.assign(extent, { delay: delayOf(extent.length, this.random()) }), room);
  }
}

export default function emulatedDriveThread(task: DriveTask): Promise<boolean> {
  const throttle = { rate: task.limit, latency: LATENCY_SECONDS };
  const seed = task.settings as EmulationSettings;
  return serveDrive(
    task,
    seed === undefined ? new FileSource(throttle) : new SourceWithTail(throttle, randomNumbers(seed)),
  );
}
