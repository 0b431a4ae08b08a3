// Checks, before any block is written, that the drives have room to get from what they hold to what a plan wants.
import { freeBytes } from '../../support/disk-space.js';
import { UserError } from '../../support/errors.js';
import { formatBytes, sum } from '../../support/units.js';
import { deviceOf } from '../planner/measure.js';
import { plannedBlocks, routedLayers, type Plan } from '../planner/plan.js';
import { sliceBytes } from '../planner/stored-size.js';
import { RECORD_BYTES } from './layer-index.js';
import { fileBytes } from './layer-recovery.js';
import type { StoreWriter } from './store-writer.js';

export interface RoomRequest {
  readonly plan: Plan;
  /** Both by drive number. A store that has yet to be created has no writer. */
  readonly locations: readonly string[];
  readonly stores: ReadonlyMap<number, StoreWriter>;
  /** Whether a layer that starts empty is written packed. */
  readonly startsPacked: boolean;
  readonly isRewritten: (drive: number, layer: number) => boolean;
}

/** The bytes that one layer takes and frees: first by copying, then by its rewrite, then as old files are removed. */
interface LayerSpace {
  readonly copied: number;
  readonly rewritten: number;
  readonly freed: number;
}

function layerSpace(
  { plan, stores, startsPacked, isRewritten }: RoomRequest,
  drive: number,
  layer: number,
): LayerSpace {
  const { geometry, packExperts = false } = plan;
  const writer = stores.get(drive)?.layer(layer);
  const isPacked = writer?.index.header.isPacked ?? startsPacked;
  let [copied, planned] = [0, 0];
  for (let expert = 0; expert < geometry.expertsPerLayer; expert += 1) {
    const wanted = plannedBlocks(plan, drive, layer, expert);
    const missing = wanted & ~(writer?.index.held(expert) ?? 0n);
    planned += sliceBytes(geometry, wanted, packExperts);
    if (missing !== 0n) copied += sliceBytes(geometry, missing, isPacked) + RECORD_BYTES;
  }
  const obsolete = sum((writer?.otherFiles ?? []).map(fileBytes));
  if (!isRewritten(drive, layer)) return { copied, rewritten: 0, freed: obsolete };
  const indexBytes = geometry.expertsPerLayer * RECORD_BYTES;
  return { copied, rewritten: planned + indexBytes, freed: obsolete + (writer?.bytes ?? 0) + copied };
}

/** The most room in use at once, with all copying done first or with each layer copied in its turn. */
function peakBytes(layers: readonly LayerSpace[], copiesUpFront: boolean): number {
  let used = copiesUpFront ? sum(layers.map(({ copied }) => copied)) : 0;
  let peak = used;
  for (const { copied, rewritten, freed } of layers) {
    used += rewritten + (copiesUpFront ? 0 : copied);
    peak = Math.max(peak, used);
    used -= freed;
  }
  return peak;
}

/** Returns whether there is room to copy everything before anything is dropped. If not, layers must go one by one. */
export function checkRoom(request: RoomRequest): boolean {
  const { plan, locations } = request;
  const stores = [...plan.drives.keys()].filter((drive) => plan.drives[drive].kind === 'store');
  const devices = new Map(stores.map((drive) => [drive, deviceOf(locations[drive])]));
  const fits = [...new Set(devices.values())].map((device) => {
    const drives = stores.filter((drive) => devices.get(drive) === device);
    const layers = routedLayers(plan.geometry).map((layer): LayerSpace => {
      const spaces = drives.map((drive) => layerSpace(request, drive, layer));
      const total = (field: keyof LayerSpace): number => sum(spaces.map((space) => space[field]));
      return { copied: total('copied'), rewritten: total('rewritten'), freed: total('freed') };
    });
    const free = freeBytes(locations[drives[0]]);
    const needed = peakBytes(layers, false);
    if (needed <= free) return peakBytes(layers, true) <= free;
    const names = drives.map((drive) => locations[drive]).join(' and ');
    throw new UserError(
      `the plan needs ${formatBytes(needed)} more on ${names}, where ${formatBytes(free)} is free; ` +
        'make room, or plan again with a smaller capacity',
    );
  });
  return fits.every(Boolean);
}
