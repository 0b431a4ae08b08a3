// A lock that keeps two writers out of one folder. It holds a process id, so a resume after a kill need not wait.
import { readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { uptime } from 'node:os';
import { join } from 'node:path';
import { codeOf, UserError } from './errors.js';

/** Whether another process, which wrote a file at `writtenMs`, is still running. A reboot gives its id to others. */
export function isStillRunning(pid: number, writtenMs: number): boolean {
  if (writtenMs < Date.now() - uptime() * 1000) return false;
  try {
    return pid > 0 && pid !== process.pid && process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) === 'EPERM';
  }
}

function take(lock: string): void {
  try {
    writeFileSync(lock, String(process.pid), { flag: 'wx' });
  } catch (error) {
    if (codeOf(error) !== 'EEXIST') throw error;
    const holder = Number(readFileSync(lock, 'utf8'));
    if (isStillRunning(holder, statSync(lock).mtimeMs)) {
      throw new UserError(`process ${holder} is already writing there; let it finish, or if it is not, delete ${lock}`);
    }
    rmSync(lock, { force: true });
    take(lock);
  }
}

/** Returns the function that releases the lock. */
export function takeLock(folder: string): () => void {
  const lock = join(folder, '.deltafin-lock');
  take(lock);
  return () => rmSync(lock, { force: true });
}

export async function withInstallLock<Result>(folder: string, action: () => Result | Promise<Result>): Promise<Result> {
  const release = takeLock(folder);
  try {
    return await action();
  } finally {
    release();
  }
}
