// Rereads everything that a plan's drives hold, past the page cache, and finds what is missing or wrong.
import type { Holder } from '../../drive-workers/holder.js';
import { expertIndex } from '../../model/expert-geometry.js';
import { messageOf } from '../../support/errors.js';
import { textTable } from '../../support/text-table.js';
import { formatBytes, sum } from '../../support/units.js';
import { countOf, unionOf, type BlockSet } from '../planner/block-set.js';
import { everyExpert, heldBlocks, plannedBlocks, type Plan } from '../planner/plan.js';
import { storedBlockBytes } from '../planner/stored-size.js';
import type { SourceOptions } from './apply-sources.js';
import type { DamagedBlocks } from './apply.js';
import { blocksOfRun, recordedRuns, withBlockReader } from './block-reader.js';
import { openCopy } from './copies.js';
import { expectedModel, findMounts, refuseOtherPlan, type Mount } from './open.js';
import type { OnProgress } from './placement-writer.js';
import { Store } from './store.js';
import { allEnded, inLanes } from './tasks.js';

const LANES = 4;

/** What was found on one drive. Amounts are counts of blocks. */
export interface DriveCheck {
  readonly location: string;
  /** Why the drive could not be opened. */
  readonly fault?: string;
  sound: number;
  /** Read, but with no checksum on any drive to compare with. */
  unverified: number;
  missing: number;
  /** By `expertIndex`. */
  readonly damaged: Map<number, BlockSet>;
}

type Opened = { holder: Holder; fault?: undefined } | { holder?: undefined; fault: string };

async function openHolder(plan: Plan, mount: Mount, drive: number, options: SourceOptions): Promise<Opened> {
  try {
    if (mount.store) return { holder: await Store.open(mount.store) };
    if (plan.drives[drive].kind === 'store') return { fault: mount.fault ?? 'it has no store' };
    return { holder: (await openCopy(mount, options.checkpoint, options.onWarning)).holder };
  } catch (error) {
    return { fault: messageOf(error) };
  }
}

/** A copy has no checksums of its own, so it is compared with those of the stores. */
export async function verifyPlan(plan: Plan, options: SourceOptions, onProgress?: OnProgress): Promise<DriveCheck[]> {
  const { geometry } = plan;
  refuseOtherPlan(plan, options.checkpoint);
  const mounts = await findMounts(plan, expectedModel(options.checkpoint));
  const opened = await Promise.all(mounts.map((mount, drive) => openHolder(plan, mount, drive, options)));
  const holders = opened.flatMap(({ holder }) => holder ?? []);
  const [blockBytes, total] = [storedBlockBytes(plan), sum(heldBlocks(plan))];
  let done = 0;

  const verifyDrive = ({ holder, fault }: Opened, drive: number): Promise<DriveCheck> =>
    withBlockReader(geometry, async (reader) => {
      const { location } = mounts[drive];
      const check: DriveCheck = { location, fault, sound: 0, unverified: 0, missing: 0, damaged: new Map() };
      await inLanes(LANES, everyExpert(geometry), async (id) => {
        const runs = holder?.locate(...id) ?? [];
        const recorded = holder?.verified ? runs : recordedRuns(holders, ...id);
        const [held, checkable] = [runs, recorded].map((list) => unionOf(list.map(blocksOfRun)));
        const planned = plannedBlocks(plan, drive, ...id);
        const sound = await reader.check(runs, held, recorded);
        if (sound !== held) check.damaged.set(expertIndex(geometry, ...id), held & ~sound);
        check.sound += countOf(sound & checkable);
        check.unverified += countOf(sound & ~checkable);
        check.missing += countOf(planned & ~held);
        onProgress?.((done += countOf(planned)) * blockBytes, total * blockBytes);
      });
      return check;
    });
  return allEnded(opened.map(verifyDrive));
}

export const isFaulty = ({ missing, damaged }: DriveCheck): boolean => missing > 0 || damaged.size > 0;

/** The damage that can be rewritten: copies are never written. */
export const repairable =
  (plan: Plan, checks: readonly DriveCheck[]): DamagedBlocks =>
  (drive, layer, expert) =>
    plan.drives[drive].kind === 'store'
      ? (checks[drive].damaged.get(expertIndex(plan.geometry, layer, expert)) ?? 0n)
      : 0n;

export function describeChecks(plan: Plan, checks: readonly DriveCheck[]): string {
  const { firstLayer, expertsPerLayer } = plan.geometry;
  const blockBytes = storedBlockBytes(plan);
  const rows = checks.map(({ location, sound, unverified, missing, damaged }) => [
    location,
    ...[sound, unverified, sum([...damaged.values()].map(countOf)), missing].map((blocks) =>
      formatBytes(blocks * blockBytes),
    ),
  ]);
  const notes = checks.flatMap(({ fault, damaged }, drive) => {
    if (fault !== undefined) return `Drive ${drive + 1} was not read: ${fault}.\n`;
    if (damaged.size === 0) return [];
    const first = [...damaged.keys()].reduce((a, b) => Math.min(a, b));
    const name = `expert ${first % expertsPerLayer} of layer ${firstLayer + Math.floor(first / expertsPerLayer)}`;
    return `Drive ${drive + 1} has damage in ${name}${damaged.size > 1 ? ` and ${damaged.size - 1} more` : ''}.\n`;
  });
  return `${textTable(['Drive', 'Sound', 'Unverified', 'Damaged', 'Missing'], rows)}\n${notes.join('')}`;
}
