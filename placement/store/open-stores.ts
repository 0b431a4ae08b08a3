// Opens all the stores of a plan for writing. Everything that can refuse the plan comes before a store is created.
import { UserError } from '../../support/errors.js';
import { routedLayers, type Plan } from '../planner/plan.js';
import type { BlockReader } from './block-reader.js';
import { isSamePlace } from './copies.js';
import { encodingOf, holdsExcess, needsRewrite } from './layer-changes.js';
import type { Mount } from './open.js';
import { refuseIfRead } from './readers.js';
import { checkRoom } from './room-check.js';
import { StoreWriter } from './store-writer.js';
import { newManifest, storeFolderIn, type ExpectedModel } from './store.js';

/**
 * A `download` stores experts as released, so that their shards can be hashed, and packs a layer when it settles.
 * A `repair` restores blocks, and rewrites no layer.
 */
export type Purpose = 'apply' | 'download' | 'repair';

export interface StoresToOpen {
  readonly plan: Plan;
  readonly mounts: readonly Mount[];
  readonly purpose: Purpose;
  readonly reader: BlockReader;
  /** Receives the writers by drive number. The caller closes them, also after a refusal. */
  readonly stores: Map<number, StoreWriter>;
}

function refuseFaultyMounts(mounts: readonly Mount[]): void {
  for (const [drive, { fault, store, location }] of mounts.entries()) {
    if (fault !== undefined) throw new UserError(fault);
    const isTwin = (other: Mount): boolean => !!store && !!other.store && isSamePlace(other.store.folder, store.folder);
    const twin = mounts.slice(0, drive).find(isTwin);
    if (twin) throw new UserError(`drives ${twin.location} and ${location} are one folder`);
  }
}

/** A store made under an empty mount point would vanish at the next mount, with the blocks that had moved to it. */
function refuseUnmounted({ plan, mounts, stores }: StoresToOpen, absent: readonly number[]): void {
  const knownIds = [...stores.values()].flatMap(({ found }) => found.manifest.peer_ids);
  const unmounted = absent.find((drive) => plan.drives[drive].hadStore ?? knownIds.includes(plan.drives[drive].id));
  if (unmounted === undefined) return;
  const dropsBlocks = routedLayers(plan.geometry).some((layer) =>
    [...stores].some(([drive, store]) => holdsExcess(plan, drive, store, layer)),
  );
  if (!dropsBlocks) return;
  throw new UserError(
    `drive ${mounts[unmounted].location} has lost its store, and the plan drops blocks from other drives; ` +
      'mount it, or plan again if it is gone for good',
  );
}

/** Returns whether the drives can hold the old layout and the new one together. */
export async function openStores(request: StoresToOpen, expected: ExpectedModel): Promise<boolean> {
  const { plan, mounts, purpose, reader, stores } = request;
  const { scale4, packExperts = false } = plan;
  const packsLater = purpose === 'download' && packExperts;
  const encoding = packsLater ? 'raw' : encodingOf(plan);
  refuseFaultyMounts(mounts);
  for (const [drive, { store }] of mounts.entries()) {
    if (store) stores.set(drive, await StoreWriter.open(store, false, encoding, reader));
  }

  const absent = [...plan.drives.keys()].filter((drive) => plan.drives[drive].kind === 'store' && !stores.has(drive));
  refuseUnmounted(request, absent);
  const isRewritten = (drive: number, layer: number): boolean => {
    const store = stores.get(drive);
    return store ? purpose !== 'repair' && needsRewrite(plan, drive, store, layer) : packsLater;
  };
  for (const [drive, { found }] of stores) {
    if (routedLayers(plan.geometry).some((layer) => isRewritten(drive, layer))) refuseIfRead(found.folder);
  }
  const locations = mounts.map(({ location }) => location);
  const hasRoomForBoth = checkRoom({ plan, locations, stores, startsPacked: encoding === 'packed', isRewritten });

  for (const drive of absent) {
    const manifest = { ...newManifest(plan.drives[drive].id, expected), scale4, packed: packExperts };
    const created = { folder: storeFolderIn(locations[drive]), manifest };
    stores.set(drive, await StoreWriter.open(created, true, encoding, reader));
  }
  const ids = [...stores.values()].map(({ found }) => found.manifest.id).sort();
  for (const store of stores.values())
    await store.update({ packed: packExperts || store.hasPackedLayer, peer_ids: ids });
  return hasRoomForBoth;
}
