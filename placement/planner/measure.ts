// Measures how fast drives read, alone and all together, so that a shared bus or two paths on one device show.
import { randomBytes } from 'node:crypto';
import { existsSync, statSync } from 'node:fs';
import { open, unlink, type FileHandle } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { syncDurably } from '../../support/durable.js';
import { isUrl, type Holder } from '../../drive-workers/holder.js';
import { messageOf, UserError } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { formatBytes, sum } from '../../support/units.js';
import { freeBytes } from '../../support/disk-space.js';
import { rankExperts } from './plan.js';
import { withParallelReads, rangeOfRun, type FileRange } from '../store/range-source.js';

const READ_BYTES = 2 ** 23;
const PROBE_READS = 16;
const LANES = 6;
const MEASURE_MS = 400;
const SAMPLED_EXPERTS = 2000;

export interface MeasureTarget {
  readonly location: string;
  /** Data on the drive to read. Without any, a probe file is written and removed. */
  readonly ranges?: readonly FileRange[];
}

/** Bytes a second, with the drive read alone and with all drives read together. */
export interface MeasuredRate {
  readonly alone: number;
  readonly together: number;
}

const nearestFolder = (path: string): string => (existsSync(path) ? path : nearestFolder(dirname(path)));

/** The file system that holds `path`, or would. */
export const deviceOf = (path: string): number => statSync(nearestFolder(path)).dev;

/** File ranges to measure with, sampled across all layers of a holder. */
export function sampleRanges(holder: Holder, geometry: ExpertGeometry): FileRange[] {
  const { firstLayer, expertsPerLayer, blockBytes } = geometry;
  const ranges: FileRange[] = [];
  for (const index of rankExperts(geometry)) {
    const runs = holder.locate(firstLayer + Math.floor(index / expertsPerLayer), index % expertsPerLayer);
    if (ranges.push(...runs.map((run) => rangeOfRun(run, blockBytes))) >= SAMPLED_EXPERTS) break;
  }
  return ranges;
}

async function readRate(ranges: readonly FileRange[]): Promise<number> {
  let [next, bytes, elapsed] = [0, 0, 0];
  const start = performance.now();
  await withParallelReads(LANES, READ_BYTES, async (read) => {
    do {
      const range = ranges[next++ % ranges.length];
      const { length } = await read({ ...range, length: Math.min(range.length, READ_BYTES) });
      bytes += length;
      elapsed = performance.now() - start;
    } while (elapsed < MEASURE_MS);
  });
  return Math.ceil((1000 * bytes) / elapsed);
}

/** The probe file is unlinked as soon as it is open, so not even a kill leaves it behind. */
async function writeProbe(location: string, opened: FileHandle[]): Promise<FileRange[]> {
  try {
    const reads = Math.min(PROBE_READS, Math.floor(freeBytes(location) / READ_BYTES / 2));
    if (reads === 0) throw new Error(`less than ${formatBytes(2 * READ_BYTES)} is free`);
    const name = join(nearestFolder(location), `.deltafin-probe-${randomBytes(8).toString('hex')}`);
    const probe = await open(name, 'wx+');
    opened.push(probe);
    await unlink(name);
    const file = `/dev/fd/${probe.fd}`;
    const noise = randomBytes(READ_BYTES);
    await probe.writeFile(noise);
    // On macOS a direct read turns caching off for this descriptor, and so for the writes that follow.
    await withParallelReads(1, 1, (read) => read({ file, offset: 0, length: 1 }));
    for (let written = 1; written < reads; written += 1) await probe.writeFile(noise);
    await syncDurably(probe.fd);
    return Array.from({ length: reads }, (_, at) => ({ file, offset: at * READ_BYTES, length: READ_BYTES }));
  } catch (error) {
    throw new UserError(`cannot measure drive ${location} (${messageOf(error)}); give its rate, like ,rate=7GB/s`);
  }
}

export async function measureDrives(targets: readonly MeasureTarget[]): Promise<MeasuredRate[]> {
  const probes: FileHandle[] = [];
  try {
    const samples: (readonly FileRange[])[] = [];
    for (const { location, ranges = [] } of targets) {
      if (ranges.length === 0 && isUrl(location)) {
        throw new UserError(`cannot measure drive ${location}; give its rate, like ,rate=1.1GB/s`);
      }
      samples.push(ranges.length > 0 ? ranges : await writeProbe(location, probes));
    }
    const alone: number[] = [];
    for (const ranges of samples) alone.push(await readRate(ranges));
    const together = samples.length > 1 ? await Promise.all(samples.map(readRate)) : alone;
    return alone.map((rate, at) => ({ alone: rate, together: together[at] }));
  } finally {
    await Promise.all(probes.map((probe) => probe.close()));
  }
}

/** Whether the drives slow each other by more than measurements vary. */
export const areContending = (rates: readonly MeasuredRate[]): boolean =>
  sum(rates.map(({ together }) => together)) < 0.85 * sum(rates.map(({ alone }) => alone));
