// What a real NVMe drive adds to an emulated one's steady pace: a tail of slow reads, and a cost for each read.
//
// The figures are fio's, for 838,120 random reads of 4 KiB, one at a time, from Samsung PM9A3 drives
// (performance/readme.md in github.com/Ignalina/racksetup).
import { ioAddon, type MemoryRange } from '../../drive-workers/sources/io-addon.js';

/** The share of reads that ended within so many microseconds, from the median to the slowest. */
const PERCENTILES = [
  [0.5, 68],
  [0.9, 78],
  [0.99, 82],
  [0.995, 90],
  [0.999, 119],
  [0.9995, 221],
  [0.9999, 396],
  [1, 2037],
];
const [[, MEDIAN_MICROSECONDS]] = PERCENTILES;
/** A long read is sent as commands of this size, and ends with the slowest of them. */
const COMMAND_BYTES = 131_072;

function microsecondsAt(share: number): number {
  const upper = PERCENTILES.findIndex(([reached]) => reached >= share);
  if (upper === 0) return MEDIAN_MICROSECONDS;
  const [[from, low], [to, high]] = PERCENTILES.slice(upper - 1);
  return low + ((high - low) * (share - from)) / (to - from);
}

/** `random` is uniform between 0 and 1. */
export function delayOf(bytes: number, random: number): NonNullable<MemoryRange['delay']> {
  const slowest = random ** (1 / Math.ceil(bytes / COMMAND_BYTES));
  return {
    // However short a read is, it holds one of the drive's reading threads for the drive's latency.
    busySeconds: MEDIAN_MICROSECONDS / 1e6 / ioAddon().readingThreads,
    lateSeconds: (microsecondsAt(slowest) - MEDIAN_MICROSECONDS) / 1e6,
  };
}
