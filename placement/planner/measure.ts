// Measures how fast drives read, alone and all together, so that a shared bus or two paths on one device show.
import { randomBytes } from 'node:crypto';
import { existsSync, statfsSync, statSync } from 'node:fs';
import { open, unlink, type FileHandle } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { syncDurably } from '../../support/durable.js';
import { ALIGNMENT, isUrl, type Holder } from '../../drive-workers/holder.js';
import { ioAddon } from '../../drive-workers/sources/io-addon.js';
import { messageOf, UserError } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { formatBytes, sum } from '../../support/units.js';
import { freeBytes } from '../../support/disk-space.js';
import { rankExperts } from './plan.js';
import { rangeOfRun, withRangeSource, type FileRange } from '../store/range-source.js';
import { allEnded } from '../store/tasks.js';

const READ_BYTES = 2 ** 23;
const PROBE_READS = 16;
const LANES = 6;
const MEASURE_MS = 400;
const SAMPLED_EXPERTS = 2000;
/** The most that is believed of a drive whose reads may have come from memory: an older NVMe drive's rate. */
const DOUBTED_RATE = 3e9;
const ZFS_MAGIC = 0x2fc12fc1;

export interface MeasureTarget {
  readonly location: string;
  /** Data on the drive to read. Without any, a probe file is written and removed. */
  readonly ranges?: readonly FileRange[];
}

/** Bytes a second, with the drive read alone and with all drives read together. */
export interface MeasuredRate {
  readonly alone: number;
  readonly together: number;
  /** Why the reads may have come from memory. The rates are then capped. */
  readonly doubt?: string;
}

interface Sample {
  readonly ranges: readonly FileRange[];
  readonly doubt?: string;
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
  await withRangeSource(READ_BYTES, (source) => {
    const readUntilTimeIsUp = async (): Promise<void> => {
      do {
        const range = ranges[next++ % ranges.length];
        await source.read({ ...range, length: Math.min(range.length, READ_BYTES) }, ({ length }) => (bytes += length));
        elapsed = performance.now() - start;
      } while (elapsed < MEASURE_MS);
    };
    return allEnded(Array.from({ length: LANES }, readUntilTimeIsUp));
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
    const lead = noise.subarray(0, ALIGNMENT);
    await probe.writeFile(lead);
    // On macOS a direct read turns caching off for this descriptor, and so for the writes that follow. The first
    // bytes were written before that and are in the cache, so they are not measured.
    await withRangeSource(1, (source) => source.read({ file, offset: 0, length: 1 }, () => undefined));
    for (let written = 0; written < reads; written += 1) await probe.writeFile(noise);
    await syncDurably(probe.fd);
    return Array.from({ length: reads }, (_, at) => ({
      file,
      offset: lead.length + at * READ_BYTES,
      length: READ_BYTES,
    }));
  } catch (error) {
    throw new UserError(`cannot measure drive ${location} (${messageOf(error)}); give its rate, like ,rate=7GB/s`);
  }
}

/** Chooses what to read, so that the drive is timed and not a cache. */
async function sampleOf({ location, ranges = [] }: MeasureTarget, probes: FileHandle[]): Promise<Sample> {
  if (isUrl(location)) {
    if (ranges.length > 0) return { ranges };
    throw new UserError(`cannot measure drive ${location}; give its rate, like ,rate=1.1GB/s`);
  }
  const sampled = ranges.length > 0 ? ranges : await writeProbe(location, probes);
  // On macOS a direct read caches nothing, but is served from any pages that a write or a plain read left behind.
  for (const file of new Set(sampled.map((range) => range.file))) ioAddon().evictFile(file);
  // ZFS has a cache of its own, which cannot be emptied, and which direct reads do not always pass.
  const isOnZfs = statfsSync(nearestFolder(location)).type === ZFS_MAGIC;
  return { ranges: sampled, doubt: isOnZfs ? 'ZFS serves reads from its own cache' : undefined };
}

export async function measureDrives(targets: readonly MeasureTarget[]): Promise<MeasuredRate[]> {
  const probes: FileHandle[] = [];
  try {
    const samples: Sample[] = [];
    for (const target of targets) samples.push(await sampleOf(target, probes));
    const rateOf = async ({ ranges, doubt }: Sample): Promise<number> =>
      Math.min(await readRate(ranges), doubt === undefined ? Infinity : DOUBTED_RATE);
    const alone: number[] = [];
    for (const sample of samples) alone.push(await rateOf(sample));
    const together = samples.length > 1 ? await Promise.all(samples.map(rateOf)) : alone;
    return samples.map(({ doubt }, at) => ({ alone: alone[at], together: together[at], doubt }));
  } finally {
    await Promise.all(probes.map((probe) => probe.close()));
  }
}

/** Whether the drives slow each other by more than measurements vary. */
export const areContending = (rates: readonly MeasuredRate[]): boolean =>
  sum(rates.map(({ together }) => together)) < 0.85 * sum(rates.map(({ alone }) => alone));
