// Checks, before anything is written, that the drives have room to get from what they hold to what a plan wants.
import { UserError } from '../../support/errors.js';
import { formatBytes, sum } from '../../support/units.js';
import { countOf, unionOf, type BlockSet } from '../planner/block-set.js';
import { deviceOf } from '../planner/measure.js';
import { freeBytes } from '../../support/disk-space.js';
import { plannedBlocks, routedLayers, type Plan } from '../planner/plan.js';
import { RECORD_BYTES } from './layer-index.js';
import type { Mount } from './open.js';

export type Holdings = (drive: number, layer: number, expert: number) => BlockSet;

/** What a drive must keep until the new layout is whole: its planned blocks, and any that no other drive will keep. */
export function keptUntilComplete(plan: Plan, held: Holdings, drive: number, layer: number, expert: number): BlockSet {
  const staying = plan.drives.map((_, other) => held(other, layer, expert) & plannedBlocks(plan, other, layer, expert));
  return plannedBlocks(plan, drive, layer, expert) | ~unionOf(staying);
}

interface SpaceNeeded {
  readonly added: number;
  /** Bytes that another drive will also keep, and that could therefore be dropped before the copying. */
  readonly spare: number;
  /** Room for the largest layer, since dropping blocks rewrites one layer's file at a time. */
  readonly scratch: number;
}

function spaceNeeded(plan: Plan, held: Holdings, drive: number): SpaceNeeded {
  const { blockBytes, expertsPerLayer } = plan.geometry;
  const demand = { added: 0, spare: 0, scratch: 0 };
  for (const layer of routedLayers(plan.geometry)) {
    let [planned, drops] = [0, false];
    for (let expert = 0; expert < expertsPerLayer; expert += 1) {
      const [has, wants] = [held(drive, layer, expert), plannedBlocks(plan, drive, layer, expert)];
      planned += countOf(wants) * blockBytes;
      if ((wants & ~has) !== 0n) demand.added += countOf(wants & ~has) * blockBytes + RECORD_BYTES;
      if ((has & ~wants) === 0n) continue;
      drops = true;
      demand.spare += countOf(has & ~keptUntilComplete(plan, held, drive, layer, expert)) * blockBytes;
    }
    if (drops) demand.scratch = Math.max(demand.scratch, planned);
  }
  return demand;
}

/** Returns the drives that must drop their spare copies before they take new blocks. */
export function checkRoom(plan: Plan, mounts: readonly Mount[], held: Holdings): number[] {
  const stores = [...plan.drives.keys()].filter((drive) => plan.drives[drive].kind === 'store');
  const devices = new Map(stores.map((drive) => [drive, deviceOf(mounts[drive].location)]));
  return [...new Set(devices.values())].flatMap((device) => {
    const drives = stores.filter((drive) => devices.get(drive) === device);
    const demands = drives.map((drive) => spaceNeeded(plan, held, drive));
    const [added, spare, scratch] = (['added', 'spare', 'scratch'] as const).map((field) =>
      sum(demands.map((demand) => demand[field])),
    );
    const free = freeBytes(mounts[drives[0]].location);
    if (added + scratch <= free) return [];
    const needed = scratch + Math.max(0, added - spare);
    if (needed <= free) return drives;
    const names = drives.map((drive) => mounts[drive].location).join(' and ');
    throw new UserError(
      `the plan needs ${formatBytes(needed)} more on ${names}, where ${formatBytes(free)} is free; ` +
        'make room, or plan again with a smaller capacity',
    );
  });
}
