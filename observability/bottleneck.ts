// Decides what bounds the engine's speed, and words it. The page, the metrics and the alerts all show this one verdict.
import type { SpineTraffic } from '../coordinator/memory/residency.js';
import { formatBytes, formatRate, sum } from '../support/units.js';
import { expertUploads, spineUploads } from './links.js';
import { percentOf, type Verdict } from './live-snapshot.js';
import { driveNames, type ObservedEngine } from './observed-engine.js';
import type { RecentWork } from './recent-work.js';

/** A part can bound the speed only if it is busy for this share of the time. */
const BUSY = 0.5;
/** Drives this busy bound the speed whatever the GPUs' links carry. */
const SATURATED = 0.8;
/** A drive is at fault once it is this many times worse than its ceiling or its share allows. */
const TOLERANCE = 1.5;

interface Drive {
  readonly index: number;
  readonly name: string;
  /** Bytes a second while it reads, and the most that it should deliver. */
  readonly rate: number;
  readonly ceiling: number;
  readonly bytes: number;
  readonly finishedLast: number;
}

const total = (drives: readonly Drive[], field: Exclude<keyof Drive, 'name'>): number =>
  sum(drives.map((drive) => drive[field]));

function blame(
  { index, name }: Pick<Drive, 'index' | 'name'>,
  fault: string,
  evidence: string,
  advice: string,
): Verdict {
  return { cause: 'drive', drive: index, summary: `${name} ${fault}.`, evidence, advice };
}

/** Small reads keep all drives below their ceilings alike, so a drive is slow only if another does much better. */
function slowDrive(drives: readonly Drive[]): Verdict | undefined {
  if (drives.length < 2) return undefined;
  const attained = ({ rate, ceiling }: Drive): number => Math.min(1, rate / ceiling);
  const ranked = drives.toSorted((a, b) => attained(a) - attained(b));
  const [worst, best] = [ranked[0], ranked[ranked.length - 1]];
  if (attained(worst) * TOLERANCE >= attained(best)) return undefined;
  return blame(
    worst,
    'is slower than it should be',
    `It reads at ${formatRate(worst.rate)}, ${percentOf(worst.rate, worst.ceiling)} of its ceiling, while ${best.name} reaches ${percentOf(attained(best), 1)} of its own.`,
    'Check its cooling, its cable and what else is using it.',
  );
}

function overloadedDrive(drives: readonly Drive[]): Verdict | undefined {
  const [bytes, ceiling, layers] = [total(drives, 'bytes'), total(drives, 'ceiling'), total(drives, 'finishedLast')];
  const drive = drives.find(
    (one) => one.finishedLast > layers / 2 && one.bytes / bytes > (TOLERANCE * one.ceiling) / ceiling,
  );
  if (!drive) return undefined;
  return blame(
    drive,
    'carries more than its share',
    `It serves ${percentOf(drive.bytes, bytes)} of the bytes with ${percentOf(drive.ceiling, ceiling)} of the bandwidth, and finishes last in ${percentOf(drive.finishedLast, layers)} of layers.`,
    'Spread the experts again with "deltafin placement plan".',
  );
}

function allDrives(drives: readonly Drive[], busy: number): Verdict {
  const [rate, ceiling] = [total(drives, 'rate'), total(drives, 'ceiling')];
  return {
    cause: 'drives',
    summary: drives.length > 1 ? 'Balanced: the drives set the pace together.' : 'The only drive in use sets the pace.',
    evidence: `Reading takes ${percentOf(busy, 1)} of the time, at ${formatRate(rate)} of a possible ${formatRate(Math.max(rate, ceiling))}.`,
    advice:
      rate < ceiling / 2
        ? 'That is far below the ceiling: measure it with "deltafin bench drives".'
        : 'To go faster, add a drive, or memory for the expert cache.',
  };
}

const streamedSpine = ({ bytes, readBytes }: SpineTraffic, busy: number): Verdict => ({
  cause: 'spine',
  summary: 'Streaming the spine from disk sets the pace.',
  evidence: `Every pass reads ${formatBytes(readBytes)} of the ${formatBytes(bytes)} spine, which takes about ${percentOf(busy, 1)} of the time.`,
  advice: 'Give it more memory (--ram-gb, --vram-gb), or send several requests at once, which share each pass.',
});

const nothing = (reading: number): Verdict => ({
  cause: 'none',
  summary: 'Nothing holds up the computation.',
  evidence: `Reading takes only ${percentOf(reading, 1)} of the time.`,
  advice: 'Faster drives would gain little.',
});

export function findBottleneck(engine: ObservedEngine, work: RecentWork): Verdict {
  const { drives: statuses, spine } = engine.status();
  const names = driveNames(engine);
  const index = statuses.findIndex(({ healthy }) => !healthy);
  if (index >= 0) {
    return blame(
      { index, name: names[index] },
      'is out of service',
      `${statuses[index].errors} of its reads failed or stalled, so it is given no more.`,
      'Check its cable and its mount. It is tried again by itself.',
    );
  }
  if (work.seconds === 0) {
    const advice = 'Ask something, and this will say what sets the pace.';
    return { cause: 'none', summary: 'Nothing has run yet.', evidence: '', advice };
  }

  // A drive's live rate covers only half a second, and one bad moment is no fault, so the mean over the work is taken.
  const drives = work.drives.flatMap(({ bytes, readSeconds, finishedLast }, at): Drive[] => {
    if (bytes < 1 || readSeconds === 0) return [];
    const rate = bytes / readSeconds;
    return [{ index: at, name: names[at], rate, ceiling: statuses[at].ceiling || rate, bytes, finishedLast }];
  });
  const rate = total(drives, 'rate');
  const shareOfTime = (bytes: number): number => (rate > 0 ? Math.min(1, bytes / rate / work.seconds) : 0);
  // Prefetches keep the drives busy outside the barrier too.
  const reading = Math.max(work.barrierSeconds / work.seconds, shareOfTime(total(drives, 'bytes')));
  const streaming = shareOfTime(spine.readBytes * work.passes);

  const areDrivesBusy = drives.length > 0 && reading >= BUSY;
  const rated = drives.filter((drive) => statuses[drive.index].ceiling > 0);
  const fault = areDrivesBusy ? (slowDrive(rated) ?? overloadedDrive(drives)) : undefined;
  if (fault) return fault;
  if (streaming >= BUSY) return streamedSpine(spine, streaming);
  const link = reading < SATURATED ? spineUploads(engine, work) : undefined;
  if (link) return link;
  if (areDrivesBusy) return allDrives(drives, Math.min(1, reading));
  return expertUploads(engine, work) ?? nothing(reading);
}
