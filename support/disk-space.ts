// Free space, and how much of a download already occupies it.
import { existsSync, readdirSync, statfsSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { codeOf, messageOf, UserError } from './errors.js';
import { sum } from './units.js';

/** On the drive that holds `path`, or would. */
export function freeBytes(path: string): number {
  if (!existsSync(path)) return freeBytes(dirname(path));
  const { bavail, bsize } = statfsSync(path);
  return bavail * bsize;
}

/** The holes of an unfinished file do not count. */
export function bytesOnDisk(folder: string, isCounted: (name: string) => boolean = () => true): number {
  if (!existsSync(folder)) return 0;
  const sizes = readdirSync(folder)
    .filter(isCounted)
    .map((name) => statSync(join(folder, name), { throwIfNoEntry: false }))
    .map((stats) => (stats?.isFile() ? Math.min(stats.size, stats.blocks * 512) : 0));
  return sum(sizes);
}

export function explainWriteFault(error: unknown, folder: string): unknown {
  const code = codeOf(error);
  if (code === 'ENOSPC' || code === 'EDQUOT') {
    return new UserError(`the drive of ${folder} is full; make room and run this again, and it will go on from here`);
  }
  const isSystemError = typeof error === 'object' && error !== null && 'syscall' in error;
  return isSystemError ? new UserError(`cannot install into ${folder}: ${messageOf(error)}`) : error;
}
