// How much RAM this process may use without swapping or meeting a container's limit.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { freemem, totalmem } from 'node:os';
import { join, posix } from 'node:path';
import { sum } from '../../support/units.js';

export interface HostMemory {
  readonly total: number;
  readonly available: number;
  readonly limitedByCgroup: boolean;
  /** What this process holds already, such as the tokenizer and the indexes of its stores. */
  readonly resident: number;
}

const CGROUP_VERSIONS = [
  { entry: /^0::(.*)$/m, mount: '', limits: ['memory.max', 'memory.high'], usage: 'memory.current', prefix: '' },
  {
    entry: /^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)$/m,
    mount: 'memory',
    limits: ['memory.limit_in_bytes'],
    usage: 'memory.usage_in_bytes',
    prefix: 'total_',
  },
];

function readOrEmpty(...path: string[]): string {
  try {
    return readFileSync(join(...path), 'utf8');
  } catch {
    return '';
  }
}

const field = (text: string, name: string): number => Number(new RegExp(`^${name}:?\\s+(\\d+)`, 'm').exec(text)?.[1]);

const ancestors = (path: string): string[] =>
  posix.dirname(path) === path ? [path] : [path, ...ancestors(posix.dirname(path))];

/** The least room under any limit on this process's group or those above it. Page cache counts as room. */
function cgroupRoom(root: string): number {
  const membership = readOrEmpty(root, 'proc/self/cgroup');
  const rooms = CGROUP_VERSIONS.flatMap(({ entry, mount, limits, usage, prefix }) =>
    ancestors(entry.exec(membership)?.[1] ?? '/').flatMap((group) => {
      const folder = join(root, 'sys/fs/cgroup', mount, group);
      const stat = readOrEmpty(folder, 'memory.stat');
      const cache = sum(['active_file', 'inactive_file'].map((name) => field(stat, prefix + name) || 0));
      const used = Math.max(0, Number(readOrEmpty(folder, usage)) - cache);
      return limits.map((name) => parseInt(readOrEmpty(folder, name)) - used);
    }),
  );
  return Math.min(...rooms.filter((room) => !Number.isNaN(room)));
}

/** macOS counts as free only pages that hold nothing, not those that it can drop at once. */
function availableOnMac(): number {
  const report = execFileSync('/usr/bin/vm_stat', { encoding: 'utf8' });
  const pageBytes = Number(/page size of (\d+)/.exec(report)?.[1]);
  return pageBytes * sum(['Pages free', 'File-backed pages', 'Pages purgeable'].map((name) => field(report, name)));
}

/** ZFS gives up its cache, down to a floor, when memory is wanted. The kernel does not count that as available. */
function reclaimableFromZfs(root: string): number {
  const stats = readOrEmpty(root, 'proc/spl/kstat/zfs/arcstats');
  const bytesOf = (name: string): number => Number(new RegExp(`^${name}\\s+\\d+\\s+(\\d+)`, 'm').exec(stats)?.[1]);
  return Math.max(0, bytesOf('size') - bytesOf('c_min')) || 0;
}

/** `root` is where /proc and /sys are. */
export function hostMemory(root = '/'): HostMemory {
  const reported =
    process.platform === 'darwin' && root === '/'
      ? availableOnMac()
      : 1024 * field(readOrEmpty(root, 'proc/meminfo'), 'MemAvailable');
  const free = (reported || freemem()) + reclaimableFromZfs(root);
  const room = cgroupRoom(root);
  return {
    total: totalmem(),
    available: Math.max(0, Math.min(free, room)),
    limitedByCgroup: room < free,
    resident: process.memoryUsage.rss(),
  };
}
