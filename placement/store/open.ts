// Finds a plan's stores, wherever their drives are mounted now, and opens them for reading.
import type { Drive, Holder } from '../../drive-workers/holder.js';
import { isUrl } from '../../drive-workers/holder.js';
import { messageOf, UserError } from '../../support/errors.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { Checkpoint } from '../../model/types.js';
import type { DriveSpec } from '../planner/drive-spec.js';
import { isSameGeometry, loadPlan } from '../planner/plan-file.js';
import { everyExpert, plannedBlocks, type Plan, type PlanDrive } from '../planner/plan.js';
import { findStore, refuseOtherModel, Store, type FoundStore, type ExpectedModel } from './store.js';

/** Where one of a plan's drives is today. */
export interface Mount {
  readonly location: string;
  readonly store?: FoundStore;
  /** Why the location could not be searched. */
  readonly fault?: string;
}

export const expectedModel = ({ config, identity }: Checkpoint): ExpectedModel => ({
  geometry: expertGeometry(config),
  identity,
});

export const specOf = ({ location, rate, limit }: PlanDrive): DriveSpec => ({
  location,
  isUrl: isUrl(location),
  rate,
  limit,
});

export function refuseOtherPlan(plan: Plan, checkpoint: Checkpoint): void {
  if (isSameGeometry(plan.geometry, expertGeometry(checkpoint.config))) return;
  throw new UserError(
    `the plan is for another model (${plan.modelRoot}) than ${checkpoint.root}; give its folder with --model-root`,
  );
}

export async function searchMount(location: string): Promise<Mount> {
  try {
    return { location, store: await findStore(location) };
  } catch (error) {
    return { location, fault: messageOf(error) };
  }
}

/** One mount for each drive: the store with its id, else what is at its own location, else a location left over. */
export async function findMounts(plan: Plan, claim: ExpectedModel): Promise<Mount[]> {
  const own = await Promise.all(
    plan.drives.map(async ({ kind, location }): Promise<Mount> =>
      kind === 'store' ? searchMount(location) : { location },
    ),
  );
  for (const { store } of own) if (store) refuseOtherModel(store, claim);
  const chosen = own.map((mount, drive) => (plan.drives[drive].kind === 'copy' ? mount : undefined));
  const hasId = (mount: Mount, drive: number): boolean => mount.store?.manifest.id === plan.drives[drive].id;
  const isOwn = (mount: Mount, drive: number): boolean => mount === own[drive];
  const isAtHome = (mount: Mount, drive: number): boolean => hasId(mount, drive) && isOwn(mount, drive);
  for (const suits of [isAtHome, hasId, isOwn, () => true]) {
    for (const drive of chosen.keys()) {
      chosen[drive] ??= own.find((mount) => !chosen.includes(mount) && suits(mount, drive));
    }
  }
  return chosen.map((mount, drive) => mount ?? own[drive]);
}

/** The drives that the stores at these mounts were written with. */
export const peersOf = (mounts: readonly Mount[]): string[] => [
  ...new Set(mounts.flatMap(({ store }) => store?.manifest.peers ?? [])),
];

/** Undefined when there is no store at that path or URL. */
export async function openStore(location: string, checkpoint: Checkpoint): Promise<Holder | undefined> {
  const found = await findStore(location);
  if (!found) return undefined;
  refuseOtherModel(found, expectedModel(checkpoint));
  return Store.open(found);
}

function countIncomplete(plan: Plan, drive: number, store: Store): number {
  let experts = 0;
  for (const [layer, expert] of everyExpert(plan.geometry)) {
    if ((plannedBlocks(plan, drive, layer, expert) & ~store.held(layer, expert)) !== 0n) experts += 1;
  }
  return experts;
}

/**
 * The plan's drives that can be read. Each serves what it really holds, even halfway between two plans.
 * Where a store lacks some of its part, the drives of the other plan are added as reserves.
 */
export async function openPlacement(
  planFile: string,
  checkpoint: Checkpoint,
  onWarning: (message: string) => void,
  openCopy: (spec: DriveSpec) => Promise<Drive>,
): Promise<Drive[]> {
  const plan = loadPlan(planFile);
  refuseOtherPlan(plan, checkpoint);
  const mounts = await findMounts(plan, expectedModel(checkpoint));
  const apply = `"deltafin placement apply ${planFile}"`;
  if (plan.drives.some(({ kind }) => kind === 'store') && !mounts.some(({ store, fault }) => store ?? fault)) {
    throw new UserError(`none of the drives of ${planFile} has its store; mount them, or run ${apply}`);
  }
  const incompleteDrives: number[] = [];
  const open = async (planned: PlanDrive, drive: number): Promise<Drive> => {
    if (planned.kind === 'copy') return openCopy(specOf(planned));
    const { location, store, fault } = mounts[drive];
    if (!store) throw new UserError(fault ?? `it has no store; mount it, or run ${apply}`);
    const holder = await Store.open(store);
    const incomplete = countIncomplete(plan, drive, holder);
    if (incomplete > 0) {
      onWarning(`drive ${location} lacks its part of ${incomplete} experts; run ${apply}`);
      incompleteDrives.push(drive);
    }
    return { path: location, holder, rate: planned.rate, limit: planned.limit };
  };
  const opened = await Promise.allSettled(plan.drives.map(open));
  const drives = opened.flatMap((result, drive) => {
    if (result.status === 'fulfilled') return [result.value];
    onWarning(`drive ${mounts[drive].location} is left out: ${messageOf(result.reason)}`);
    return [];
  });
  const peers = incompleteDrives.length > 0 ? peersOf(mounts) : [];
  for (const location of peers.filter((peer) => !mounts.some((mount) => mount.location === peer))) {
    const peer = await openCopy({ location, isUrl: isUrl(location) }).catch(() => undefined);
    if (peer) drives.push({ ...peer, reserve: true });
  }
  return drives;
}
