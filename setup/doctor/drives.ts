// Checks that each local drive can be read, and that its reads bypass the page cache. Drives at URLs are not contacted.
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { isUrl, type Holder } from '../../drive-workers/holder.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { Checkpoint } from '../../model/types.js';
import { openCopy, originalDrives } from '../../placement/store/copies.js';
import type { HashProgress } from '../check/hashes.js';
import { loadPlan } from '../../placement/planner/plan-file.js';
import { everyExpert } from '../../placement/planner/plan.js';
import { isFaulty, verifyPlan } from '../../placement/store/verify.js';
import { formatBytes } from '../../support/units.js';
import { findingFrom, type Finding } from './finding.js';

const check = 'drives';
const CHECK_DRIVE = 'check that the drive is mounted and readable';

interface Sample {
  readonly file: string;
  readonly offset: number;
}

async function checkRead(place: string, { file, offset }: Sample): Promise<Finding> {
  const reader = new RangeReader();
  try {
    await reader.read(file, offset, 1, allocateAligned(RangeReader.spanBytes(1)));
    if (reader.direct) return { check, status: 'ok', message: `${place} takes direct reads` };
    const message = `${place} refuses direct reads, so they pass through the page cache, which is slower`;
    return { check, status: 'warning', message, fix: 'keep the model on a local ext4, XFS or APFS file system' };
  } catch (error) {
    return findingFrom(check, 'error', error, CHECK_DRIVE);
  } finally {
    reader.close();
  }
}

function sampleOf(holder: Holder, { config }: Checkpoint): Sample | undefined {
  for (const [layer, expert] of everyExpert(expertGeometry(config))) {
    const run = holder.locate(layer, expert).at(0);
    if (run) return run;
  }
  return undefined;
}

export async function checkDrives(checkpoint: Checkpoint, placement: string | undefined): Promise<Finding[]> {
  const findings: Finding[] = [];
  const warn = (message: string): void => void findings.push(findingFrom(check, 'warning', message, CHECK_DRIVE));
  const [spineSample] = checkpoint.spine.values();
  const samples = new Map<string, Sample | undefined>([[checkpoint.root, spineSample]]);
  const attempt = (work: () => Promise<void>): Promise<void> =>
    work().catch((error: unknown) => void findings.push(findingFrom(check, 'error', error, CHECK_DRIVE)));

  await attempt(async () => {
    for (const { path, holder } of await originalDrives(checkpoint, warn))
      samples.set(path, sampleOf(holder, checkpoint));
  });
  await attempt(async () => {
    for (const drive of placement === undefined ? [] : loadPlan(placement).drives) {
      if (isUrl(drive.location)) findings.push({ check, status: 'ok', message: `${drive.location} was not contacted` });
      else
        await attempt(
          async () =>
            void samples.set(drive.location, sampleOf((await openCopy(drive, checkpoint, warn)).holder, checkpoint)),
        );
    }
  });
  for (const [place, sample] of samples) if (sample) findings.push(await checkRead(place, sample));
  return findings;
}

/** Rereads all of a plan's drives, and compares each block with its checksum. */
export async function checkBlocks(
  checkpoint: Checkpoint,
  placement: string,
  onProgress?: HashProgress,
): Promise<Finding[]> {
  const plan = loadPlan(placement);
  if (plan.drives.some(({ location }) => isUrl(location))) return [];
  const drives = await verifyPlan(plan, { checkpoint, onWarning: () => undefined }, onProgress);
  return drives.map((drive): Finding => {
    const { location, sound } = drive;
    if (!isFaulty(drive)) {
      return {
        check,
        status: 'ok',
        message: `${formatBytes(sound * plan.geometry.blockBytes)} on ${location} match their checksums`,
      };
    }
    const fix = `run: deltafin placement verify --repair "${placement}"`;
    return { check, status: 'error', message: `${location} has damaged or missing blocks`, fix };
  });
}
