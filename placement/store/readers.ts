// Lets a running engine and `apply` see each other. An engine leaves an empty marker file in each local store that it
// reads, and no data file is removed from a store while such a marker is live.
import { createHash, randomBytes } from 'node:crypto';
import { readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { utimes } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { UserError } from '../../support/errors.js';
import { isStillRunning } from '../../support/lock.js';

const MARKER = /^\.deltafin-reader-(\d+)-([\da-f]{8})-[\da-f]{8}$/;
/** A process on another host, or in a container, is known to be alive only by the time on its marker. */
const HEARTBEAT_MS = 30_000;
const STALE_MS = 4 * HEARTBEAT_MS;

const thisHost = (): string => createHash('sha256').update(hostname()).digest('hex').slice(0, 8);

const ownMarkers = new Set<string>();
/** The markers whose last touch has not returned. Their drives may hang, and are not asked for more. */
const touching = new Set<string>();
let heartbeat: NodeJS.Timeout | undefined;

/** A store may be read-only, full or unplugged, and none of that may stop a run. */
function tryEach(files: Iterable<string>, change: (file: string) => void): void {
  for (const file of files) {
    try {
      change(file);
    } catch {
      continue;
    }
  }
}

function touch(marker: string): void {
  if (touching.has(marker)) return;
  touching.add(marker);
  const done = (): boolean => touching.delete(marker);
  utimes(marker, new Date(), new Date()).then(done, done);
}

function remove(marker: string): void {
  if (ownMarkers.delete(marker) && !touching.has(marker)) rmSync(marker);
}

/**
 * Marks this process as a reader of the stores in `folders`, until it exits or calls the function returned. That leaves
 * the markers under any `failedDrives` alone, since a call on such a drive may never return.
 */
export function markAsReader(folders: readonly string[]): (failedDrives?: readonly string[]) => void {
  const name = `.deltafin-reader-${process.pid}-${thisHost()}-${randomBytes(4).toString('hex')}`;
  const markers = folders.map((folder) => join(folder, name));
  tryEach(markers, (marker) => {
    writeFileSync(marker, '');
    ownMarkers.add(marker);
  });
  if (!heartbeat && ownMarkers.size > 0) {
    heartbeat = setInterval(() => tryEach(ownMarkers, touch), HEARTBEAT_MS).unref();
    process.once('exit', () => tryEach(ownMarkers, remove));
  }
  return (failedDrives = []) => {
    for (const marker of markers)
      if (failedDrives.some((path) => marker.startsWith(`${path}/`))) ownMarkers.delete(marker);
    tryEach(markers, remove);
  };
}

/** Names a live reader of the store, if it has one, and removes the markers of readers that were killed. */
export function findReader(folder: string): string | undefined {
  for (const name of readdirSync(folder)) {
    const match = MARKER.exec(name);
    const stats = match && statSync(join(folder, name), { throwIfNoEntry: false });
    if (!stats) continue;
    const [pid, isHere] = [Number(match[1]), match[2] === thisHost()];
    if (isHere ? isStillRunning(pid, stats.mtimeMs) : Date.now() - stats.mtimeMs < STALE_MS) {
      return isHere ? `process ${pid}` : `process ${pid} on another host`;
    }
    rmSync(join(folder, name), { force: true });
  }
  return undefined;
}

export function refuseIfRead(folder: string): void {
  const reader = findReader(folder);
  if (reader === undefined) return;
  throw new UserError(
    `a running deltafin (${reader}) is reading ${folder}, whose layers this would rewrite; ` +
      'stop it and run this again, and it will go on from here',
  );
}
