// Chooses the plan for `setup --drive`: a new one, or the one that an earlier run of `setup` began or finished.
import { existsSync } from 'node:fs';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { K3Config } from '../../model/types.js';
import { parseDriveSpecs, type DriveSpec } from '../../placement/planner/drive-spec.js';
import { choosePacking, type PackChoice } from '../../placement/planner/packing-choice.js';
import { planDrives } from '../../placement/planner/plan-drives.js';
import { loadPlan } from '../../placement/planner/plan-file.js';
import type { Plan } from '../../placement/planner/plan.js';
import { plannedBytes } from '../../placement/planner/stored-size.js';
import { searchMount } from '../../placement/store/open.js';
import { UserError } from '../../support/errors.js';
import type { GivenSizes } from '../prediction/hardware.js';
import { currentPlanFile, followMove } from './current-plan.js';
import { decodeRate } from './decode-rate.js';
import { appliedPlanPath, planPath } from './layout.js';
import { readManifest } from './manifest.js';
import { spineRoomOf } from './spine-shares.js';

export interface PlacementRequest extends GivenSizes {
  readonly drive?: readonly string[];
  readonly packExperts?: PackChoice;
  readonly onWarning: (message: string) => void;
}

/** Whether the install's drives have been whole, even if a repair has since found a shard to be wrong. */
export const hasWholeLayout = (root: string): boolean =>
  readManifest(root)?.installed === 'drives' || existsSync(appliedPlanPath(root));

/** Whether `specs` name the plan's drives, and give no setting that differs from the plan's. */
function describes(specs: readonly DriveSpec[], { drives }: Plan): boolean {
  const isPlanned = (spec: DriveSpec): boolean => {
    const planned = drives.find(({ location }) => location === spec.location);
    const settings = ['rate', 'capacity', 'limit'] as const;
    return planned !== undefined && settings.every((name) => (spec[name] ?? planned[name]) === planned[name]);
  };
  return specs.length === drives.length && specs.every(isPlanned);
}

const useReplanning = (root: string, goal: string): UserError =>
  new UserError(`to ${goal}, run "deltafin placement plan --out ${planPath(root)}", then "apply"`);

/** `auto` goes by the stores and not by the plan, so that it resumes a conversion that was cut short. */
async function withPacking(plan: Plan, root: string, choice: PackChoice): Promise<Plan> {
  const stores = plan.drives.filter(({ kind }) => kind === 'store');
  const mounts = await Promise.all(stores.map(({ location }) => searchMount(location)));
  const states = mounts.flatMap(({ store }) =>
    store ? { kind: 'store' as const, isPacked: store.manifest.packed } : [],
  );
  if (choice === 'auto' && states.length === 0) return plan;
  const packExperts = await choosePacking({ geometry: plan.geometry, packExperts: choice }, states, 0);
  const changed = { ...plan, packExperts: packExperts || undefined, scale4: plan.scale4 && !packExperts };
  const isTooLarge = (bytes: number, drive: number): boolean =>
    plan.drives[drive].kind === 'store' && bytes > plan.drives[drive].capacity;
  if (plan.packExperts && !packExperts && plannedBytes(changed).some(isTooLarge)) {
    throw useReplanning(root, 'unpack stores that are planned to be this full');
  }
  return changed;
}

/** `reservedBytes` is what the rest of the install will take under `root`. */
export async function choosePlacement(
  request: PlacementRequest,
  root: string,
  config: K3Config,
  reservedBytes: number,
): Promise<Plan> {
  const { packExperts = 'auto', onWarning } = request;
  const given = parseDriveSpecs(request.drive ?? []);
  const file = currentPlanFile(root);
  const earlier = existsSync(file) ? followMove(loadPlan(file), root) : undefined;
  if (earlier && (given.length === 0 || describes(given, earlier))) return withPacking(earlier, root, packExperts);
  if (earlier && hasWholeLayout(root)) throw useReplanning(root, 'change the drives or their settings');
  if (given.length === 0 && readManifest(root)?.layout === 'drives') {
    throw new UserError(`${planPath(root)} is missing; give the drives again with --drive`);
  }
  // Only a store can be packed, so --pack-experts on with no drive makes one under the root.
  const specs: DriveSpec[] = given.length > 0 ? given : [{ location: root, isUrl: false }];
  const spine = spineRoomOf(config);
  return planDrives({
    modelRoot: root,
    geometry: expertGeometry(config),
    specs,
    reserve: { path: root, bytes: reservedBytes + spine.shareBytes(1) },
    storesOnly: true,
    packExperts,
    decodeRate: () => decodeRate(request),
    spine,
    onWarning,
  });
}
