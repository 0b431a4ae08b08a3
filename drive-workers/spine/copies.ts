// Finds which drive each copy of the spine lies on, so that its reads share that drive's queue with the experts'.
import { stat } from 'node:fs/promises';
import { MAX_DRIVES } from '../dispatch/dispatcher.js';
import { isUrl, type Drive, type SpineCopy, type SpineHolder } from '../holder.js';

export interface DrivesWithSpine {
  /** The given drives, and after them one for each file system that has only the spine. */
  readonly drives: readonly Drive[];
  /** By drive, its copies in the order given. */
  readonly holders: readonly (readonly SpineHolder[])[];
}

/** Undefined for a URL, or a path that is not there. */
const fileSystemOf = async (path: string): Promise<bigint | undefined> =>
  isUrl(path) ? undefined : (await stat(path, { bigint: true }).catch(() => undefined))?.dev;

export async function placeSpineCopies(
  given: readonly Drive[],
  copies: readonly SpineCopy[],
): Promise<DrivesWithSpine> {
  const drives = [...given];
  const holders = drives.map((): SpineHolder[] => []);
  const fileSystems = copies.length > 0 ? await Promise.all(drives.map(({ path }) => fileSystemOf(path))) : [];
  for (const { path, holder } of copies) {
    const fileSystem = await fileSystemOf(path);
    const isBeside = (drive: number): boolean => fileSystem !== undefined && fileSystems[drive] === fileSystem;
    let drive = drives.findIndex((candidate) => candidate.path === path);
    if (drive < 0) drive = drives.findIndex(({ reserve }, at) => !reserve && isBeside(at));
    if (drive < 0) drive = drives.findIndex((_, at) => isBeside(at));
    if (drive < 0 && drives.length === MAX_DRIVES) drive = Math.max(0, fileSystems.findIndex(Boolean));
    if (drive < 0) {
      drive = drives.push({ path, holder: { verified: holder.verified, aligned: true, locate: () => [] } }) - 1;
      fileSystems.push(fileSystem);
      holders.push([]);
    }
    holders[drive].push(holder);
  }
  return { drives, holders };
}
