// The entry point of a drive worker, which reads either local files or URLs.
import { FileSource } from './sources/file-source.js';
import { isUrl } from './holder.js';
import { serveDrive, type DriveTask } from './serve-drive.js';

export default async function driveThread(task: DriveTask): Promise<boolean> {
  if (!isUrl(task.path)) return serveDrive(task, new FileSource({ rate: task.limit }));
  const { HttpSource } = await import('./sources/http-source.js');
  return serveDrive(task, new HttpSource({ rate: task.limit }));
}
