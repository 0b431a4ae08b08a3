// Lays the spine out over a plan's stores, so that a spine that has to stream comes from all the drives.
import { rm } from 'node:fs/promises';
import type { Checkpoint, K3Config } from '../../model/types.js';
import { effectiveRate, type Plan } from '../../placement/planner/plan.js';
import { spineShares, type SpineRoom } from '../../placement/planner/spine-room.js';
import { plannedBytes } from '../../placement/planner/stored-size.js';
import { expectedModel, findMounts } from '../../placement/store/open.js';
import { storeFolderIn, storeOverhead } from '../../placement/store/store.js';
import { bytesOnDisk } from '../../support/disk-space.js';
import { messageOf } from '../../support/errors.js';
import { formatBytes, sum } from '../../support/units.js';
import { checkSpineShare, layOutSpine, spineShareBytes } from '../spine/shares.js';
import { shareFolderIn } from '../spine/spine-copies.js';

export const spineRoomOf = (config: K3Config): SpineRoom => ({
  shareBytes: (fraction) => spineShareBytes(config, fraction),
  bytesOn: (location) => bytesOnDisk(shareFolderIn(storeFolderIn(location))),
});

const roomLeft = (plan: Plan): number[] =>
  plannedBytes(plan).map((bytes, drive) => plan.drives[drive].capacity - bytes - storeOverhead(plan.geometry));

/** The size of all shares, and whether the plan leaves each drive room for its own. */
function sharesOf(plan: Plan, config: K3Config): { bytes: number; fit: boolean } {
  const drives = plan.drives.map((drive) => ({ rate: effectiveRate(drive), isFixed: drive.kind === 'copy' }));
  const [shares, left] = [spineShares(spineRoomOf(config), drives), roomLeft(plan)];
  return { bytes: sum(shares), fit: shares.every((bytes, drive) => bytes === 0 || bytes <= left[drive]) };
}

/** A line for the summary of a plan, or none if it has fewer than two stores. */
export function describeSpineShares(plan: Plan, config: K3Config): string[] {
  const { bytes, fit } = sharesOf(plan, config);
  if (bytes === 0) return [];
  return fit
    ? [`The stores also share ${formatBytes(bytes)} of packed spine, for when memory cannot hold it.`]
    : [
        `The stores have no room left for ${formatBytes(bytes)} of packed spine, so what of it streams comes from one drive.`,
      ];
}

interface SpreadOptions {
  readonly onProgress?: (doneBytes: number, totalBytes: number) => void;
  readonly onWarning: (message: string) => void;
}

/** The shares only make a streamed spine faster, so a fault is a warning. */
export async function spreadSpine(plan: Plan, checkpoint: Checkpoint, options: SpreadOptions): Promise<void> {
  const { bytes, fit } = sharesOf(plan, checkpoint.config);
  const left = roomLeft(plan);
  const drives = (await findMounts(plan, expectedModel(checkpoint))).flatMap(({ store }, drive) =>
    store ? { folder: store.folder, rate: effectiveRate(plan.drives[drive]), room: left[drive] } : [],
  );
  if (bytes === 0 || !fit) {
    // An earlier plan's share is only a cache of the whole spine, so it gives way to a smaller capacity.
    const tooLarge = drives.filter(({ folder, room }) => bytesOnDisk(shareFolderIn(folder)) > room);
    for (const { folder } of tooLarge) await rm(shareFolderIn(folder), { recursive: true, force: true });
    return;
  }
  await layOutSpine(checkpoint, drives, options).catch((error: unknown) => {
    options.onWarning(`the spine is not laid out on the drives: ${messageOf(error)}`);
  });
}

/** The drives whose share of the spine is damaged. A missing share is no fault: the whole spine stands behind it. */
export async function findDamagedShares(plan: Plan, checkpoint: Checkpoint): Promise<string[]> {
  const mounts = await findMounts(plan, expectedModel(checkpoint));
  const states = await Promise.all(mounts.map(async ({ store }) => store && checkSpineShare(checkpoint, store.folder)));
  return mounts.flatMap(({ location }, drive) => (states[drive] === 'damaged' ? location : []));
}
