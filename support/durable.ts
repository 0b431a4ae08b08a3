// Writes that survive a kill, a power cut and a full drive.
import { fsync } from 'node:fs';
import { open, realpath, rename, rm, type FileHandle } from 'node:fs/promises';
import { dirname } from 'node:path';
import { promisify } from 'node:util';

/** Flushes a file through the drive's own cache. On macOS, where fsync(2) stops short of it, Node uses F_FULLFSYNC. */
export const syncDurably: (descriptor: number) => Promise<void> = promisify(fsync);

/** Every change to a store's files is one of these calls, so they are the points at which a kill can fall. */
export const disk = {
  /** Writes all of `buffers`, back to back. */
  async write(file: FileHandle, buffers: readonly Uint8Array[], position: number): Promise<void> {
    let { bytesWritten: done } = await file.writev([...buffers], position);
    // A write is cut short when the drive fills up, and the next one says why.
    const whole = done < buffers.reduce((total, { length }) => total + length, 0) ? Buffer.concat(buffers) : undefined;
    while (whole && done < whole.length) {
      done += (await file.write(whole, done, whole.length - done, position + done)).bytesWritten;
    }
  },
  sync: (file: FileHandle): Promise<void> => syncDurably(file.fd),
  rename: (from: string, to: string): Promise<void> => rename(from, to),
  remove: (path: string): Promise<void> => rm(path, { force: true }),
};

export async function syncFolder(folder: string): Promise<void> {
  const handle = await open(folder, 'r');
  // Some network file systems cannot sync a folder, and have no need to.
  await disk.sync(handle).catch(() => undefined);
  await handle.close();
}

/** `fill` writes a new file under another name. It takes the place of `path` only once it is whole and durable. */
export async function writeThenRename(
  path: string,
  fill: (file: FileHandle, unfinishedPath: string) => Promise<void>,
): Promise<void> {
  const unfinished = `${path}.part`;
  const file = await open(unfinished, 'w');
  try {
    await fill(file, unfinished);
    await disk.sync(file);
  } catch (error) {
    await disk.remove(unfinished);
    throw error;
  } finally {
    await file.close();
  }
  await disk.rename(unfinished, path);
  await syncFolder(dirname(path));
}

/** If `path` is a link, it stays one. Two writers must not replace one file at once. */
export async function replaceFile(path: string, content: Uint8Array | string): Promise<void> {
  const target = await realpath(path).catch(() => path);
  await writeThenRename(target, (file) => disk.write(file, [Buffer.from(content)], 0));
}
