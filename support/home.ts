// The location of deltafin's home folder.
import { homedir } from 'node:os';
import { join } from 'node:path';

/** Where deltafin keeps what outlives a run and belongs to no checkpoint. It may not exist yet. */
export function deltafinHome(): string {
  return process.env.DELTAFIN_HOME || join(homedir(), '.deltafin');
}
