// Makes written data survive a power cut.
import { fsync } from 'node:fs';
import { promisify } from 'node:util';

/** Flushes a file through the drive's own cache. On macOS, where fsync(2) stops short of it, Node uses F_FULLFSYNC. */
export const syncDurably: (descriptor: number) => Promise<void> = promisify(fsync);
