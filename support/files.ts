// File access, with faults worded for users.
import { existsSync, mkdirSync, statSync } from 'node:fs';
import { open, statfs, type FileHandle } from 'node:fs/promises';
import { dirname } from 'node:path';
import { codeOf, messageOf, UserError } from './errors.js';

const REASONS: Readonly<Record<string, string>> = {
  ENOENT: 'it does not exist',
  ENOTDIR: 'a part of its path is not a folder',
  EISDIR: 'it is a folder',
  EACCES: 'permission denied',
  ELOOP: 'its links form a loop',
};

const reasonOf = (error: unknown): string => REASONS[codeOf(error) ?? ''] ?? messageOf(error);

export function unreadable(path: string, error: unknown): UserError {
  if (error instanceof UserError) return error;
  return new UserError(`cannot read ${path}: ${reasonOf(error)}`, { cause: error });
}

export function refuseLfsPointer(path: string, start: Buffer): void {
  if (!start.toString('latin1', 0, 64).startsWith('version https://git-lfs')) return;
  throw new UserError(`${path} is a Git LFS pointer, not the file itself; run "git lfs pull" or download it again`);
}

export async function withFile<Result>(path: string, use: (file: FileHandle) => Promise<Result>): Promise<Result> {
  let file: FileHandle | undefined;
  try {
    file = await open(path);
    return await use(file);
  } catch (error) {
    throw unreadable(path, error);
  } finally {
    await file?.close();
  }
}

/** Exactly `length` bytes, in memory of their own, so that any typed array can view them. */
export function readRange(path: string, offset: number, length: number): Promise<Buffer> {
  return withFile(path, async (file) => {
    const bytes = Buffer.allocUnsafeSlow(length);
    for (let done = 0; done < length;) {
      const { bytesRead } = await file.read(bytes, done, length - done, offset + done);
      if (bytesRead === 0) throw new UserError(`${path} is truncated; download it again`);
      done += bytesRead;
    }
    return bytes;
  });
}

export async function requireFreeSpace(folder: string, bytes: number): Promise<void> {
  const { bavail, bsize } = await statfs(folder);
  const gigabytes = (amount: number): string => `${(amount / 1e9).toFixed(1)} GB`;
  if (bavail * bsize >= bytes) return;
  throw new UserError(`${folder} has ${gigabytes(bavail * bsize)} free, and ${gigabytes(bytes)} are needed`);
}

/** In place of Node's recursive mkdir, which never returns where a folder that exists refuses children as missing. */
export function mkdirWithParents(path: string, mode?: number): void {
  const parent = dirname(path);
  if (parent !== path && !existsSync(parent)) mkdirWithParents(parent, mode);
  try {
    mkdirSync(path, { mode });
  } catch (error) {
    if (codeOf(error) !== 'EEXIST' || !statSync(path).isDirectory()) throw error;
  }
}

export function makeFolder(path: string): void {
  try {
    mkdirWithParents(path);
  } catch (error) {
    if (codeOf(error) !== 'EEXIST') throw new UserError(`cannot create ${path}: ${reasonOf(error)}`);
  }
}
