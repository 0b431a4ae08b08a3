// The drive worker of an emulated drive: the production one, with a drive's latency added to its rate limit.
import { FileSource } from '../../drive-workers/sources/file-source.js';
import { serveDrive, type DriveTask } from '../../drive-workers/serve-drive.js';

const LATENCY_SECONDS = 1e-4;

export default function emulatedDriveThread(task: DriveTask): Promise<boolean> {
  return serveDrive(task, new FileSource({ rate: task.limit, latency: LATENCY_SECONDS }));
}
