// Where `apply` and `verify --repair` read experts from besides the plan's stores: its copies, any that the user names,
// the drives of the layout before it, and last what came with the checkpoint.
import type { Drive, Holder } from '../../drive-workers/holder.js';
import type { Checkpoint } from '../../model/types.js';
import { messageOf } from '../../support/errors.js';
import type { DriveSpec } from '../planner/drive-spec.js';
import type { Plan } from '../planner/plan.js';
import { isSamePlace, openCopy, originalDrives } from './copies.js';
import type { PlannedCopy } from './deletion-gate.js';
import { peersOf, type Mount } from './open.js';
import type { OtherDrives } from './placement-writer.js';
import { findStore } from './store.js';

export interface SourceOptions {
  readonly checkpoint: Checkpoint;
  /** More copies to read from. */
  readonly from?: readonly DriveSpec[];
  /** The drives of the last whole layout, which the plan's own stores may not know of. */
  readonly previous?: readonly string[];
  readonly onWarning: (message: string) => void;
}

/** A URL can serve the very folder that is about to be rewritten, and is then no second copy. */
async function mirroredDrive(location: string, mounts: readonly Mount[]): Promise<Mount | undefined> {
  const id = (await findStore(location))?.manifest.id;
  return mounts.find(({ store }) => store && store.manifest.id === id);
}

export async function openOtherDrives(
  plan: Plan,
  mounts: readonly Mount[],
  { checkpoint, from = [], previous = [], onWarning }: SourceOptions,
): Promise<OtherDrives> {
  const drives: Drive[] = [];
  const copies = new Map<number, PlannedCopy>();
  for (const [drive, planned] of plan.drives.entries()) {
    if (planned.kind !== 'copy') continue;
    try {
      const copy = await openCopy(planned, checkpoint, onWarning);
      const mirrored = await mirroredDrive(planned.location, mounts);
      drives.push(copy);
      copies.set(
        drive,
        mirrored ? `it has the id of the store on ${mirrored.location}, and may be that store` : copy.holder,
      );
    } catch (error) {
      onWarning(`drive ${planned.location} is left out: ${messageOf(error)}`);
      copies.set(drive, messageOf(error));
    }
  }
  const isNew = (location: string): boolean => !mounts.some((mount) => isSamePlace(mount.location, location));
  for (const spec of from) if (isNew(spec.location)) drives.push(await openCopy(spec, checkpoint, onWarning));
  const retired: Holder[] = [];
  for (const location of new Set([...previous, ...peersOf(mounts)].filter(isNew))) {
    const named = drives.find(({ path }) => path === location);
    // A drive of the old plan may be gone; that is often why there is a new one.
    const peer = named ?? (await openCopy({ location }, checkpoint, () => undefined).catch(() => undefined));
    if (peer && !named) drives.push(peer);
    if (peer?.holder.verified) retired.push(peer.holder);
  }
  const originals = await originalDrives(checkpoint, onWarning);
  return { drives: [...drives, ...originals.map((drive) => ({ ...drive, reserve: true }))], copies, retired };
}
