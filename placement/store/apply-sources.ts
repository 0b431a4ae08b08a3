// Where `apply` and `verify --repair` read experts from: the plan's own drives, those of the plan before it, any that
// the user names, and last what came with the checkpoint.
import { MAX_DRIVES } from '../../drive-workers/dispatch/dispatcher.js';
import { blockOffset, type BlockRun, type Drive, type Holder } from '../../drive-workers/holder.js';
import { messageOf } from '../../support/errors.js';
import type { Checkpoint } from '../../model/types.js';
import { rangeSet, rangesOf, type BlockSet } from '../planner/block-set.js';
import { isSamePlace, openCopy, originalDrives } from './copies.js';
import type { DriveSpec } from '../planner/drive-spec.js';
import type { Plan } from '../planner/plan.js';
import type { Mount } from './open.js';
import type { Holdings } from './room-check.js';
import { Store } from './store.js';

export interface SourceOptions {
  readonly checkpoint: Checkpoint;
  /** More copies to read from. */
  readonly from?: readonly DriveSpec[];
  readonly onWarning: (message: string) => void;
}

function splitRun(run: BlockRun, sound: BlockSet, blockBytes: number): BlockRun[] {
  return rangesOf(rangeSet(run.firstBlock, run.blocks) & sound).map(({ first, count }) => ({
    ...run,
    firstBlock: first,
    blocks: count,
    offset: blockOffset(run, first, blockBytes),
    checksums: run.checksums && Array.from(run.checksums).slice(first - run.firstBlock, first - run.firstBlock + count),
  }));
}

/** Hides the damaged blocks, since one would fail a whole read, and the blocks beside it may be the last copies. */
function withoutDamage(store: Store, damaged: (layer: number, expert: number) => BlockSet): Holder {
  return {
    verified: store.verified,
    aligned: store.aligned,
    locate(layer, expert) {
      const [runs, bad] = [store.locate(layer, expert), damaged(layer, expert)];
      return bad === 0n ? runs : runs.flatMap((run) => splitRun(run, ~bad, store.geometry.blockBytes));
    },
  };
}

export async function openSources(
  plan: Plan,
  mounts: readonly Mount[],
  damaged: Holdings,
  { checkpoint, from = [], onWarning }: SourceOptions,
): Promise<Drive[]> {
  const drives: Drive[] = [];
  for (const [drive, planned] of plan.drives.entries()) {
    const { location, store } = mounts[drive];
    if (store) {
      const holder = withoutDamage(await Store.open(store), (...id) => damaged(drive, ...id));
      drives.push({ path: location, holder, rate: planned.rate, limit: planned.limit });
    } else if (planned.kind === 'copy') {
      await openCopy(planned, checkpoint, onWarning).then(
        (copy) => drives.push(copy),
        (error: unknown) => onWarning(`drive ${location} is left out: ${messageOf(error)}`),
      );
    }
  }
  const isNew = (location: string): boolean => !mounts.some((mount) => isSamePlace(mount.location, location));
  for (const spec of from) if (isNew(spec.location)) drives.push(await openCopy(spec, checkpoint, onWarning));
  for (const location of new Set(mounts.flatMap(({ store }) => store?.manifest.peers ?? []))) {
    if (!isNew(location) || from.some((spec) => spec.location === location)) continue;
    // A drive of the old plan may be gone; that is often why there is a new one.
    const peer = await openCopy({ location }, checkpoint, () => undefined).catch(() => undefined);
    if (peer) drives.push(peer);
  }
  const originals = await originalDrives(checkpoint, onWarning);
  return [...drives, ...originals.map((drive) => ({ ...drive, reserve: true }))].slice(0, MAX_DRIVES);
}
