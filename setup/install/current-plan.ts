// Which layout a multi-drive install runs from. `deltafin-plan.json` is the user's to replace at any time, so the last
// plan that was whole on the drives is kept apart, and is used until the new one has been applied.
import { existsSync } from 'node:fs';
import { dirname, join, relative, resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { loadPlan, savePlan } from '../../placement/planner/plan-file.js';
import type { Plan } from '../../placement/planner/plan.js';
import { isSamePlace } from '../../placement/store/copies.js';
import { UserError } from '../../support/errors.js';
import { appliedPlanPath, planPath } from './layout.js';
import { readManifest } from './manifest.js';

/** Whether both put the same bytes in the same stores. Locations, rates and limits may differ. */
export function isSameLayout(a: Plan, b: Plan): boolean {
  const essence = ({ drives, patterns, patternOf, scale4, packExperts = false }: Plan): unknown => [
    drives.map(({ id, kind, location }) => (kind === 'store' ? id : location)),
    [patterns, patternOf.join(), scale4, packExperts],
  ];
  return isDeepStrictEqual(essence(a), essence(b));
}

/** The user's file while it describes what is on the drives, so that an edited location or limit takes effect. */
export function currentPlanFile(root: string): string {
  const [planned, applied] = [planPath(root), appliedPlanPath(root)];
  if (!existsSync(applied)) return planned;
  const tryLoad = (file: string): Plan | undefined => {
    try {
      return loadPlan(file);
    } catch (error) {
      if (error instanceof UserError) return undefined;
      throw error;
    }
  };
  const [newer, whole] = [tryLoad(planned), tryLoad(applied)];
  return whole && !(newer && isSameLayout(newer, whole)) ? applied : planned;
}

/** Call this before writing a plan to `file`. If that is an install's own plan, its present layout is set aside. */
export async function keepCurrentPlan(file: string): Promise<void> {
  const root = dirname(resolve(file));
  if (!existsSync(file) || !isSamePlace(file, planPath(root)) || readManifest(root)?.installed !== 'drives') return;
  await savePlan(appliedPlanPath(root), loadPlan(currentPlanFile(root)));
}

/** The plan of an install whose folder has moved to `root`, with any drives that moved inside it. */
export function followMove(plan: Plan, root: string): Plan {
  const drives = plan.drives.map((drive) => {
    const inside = relative(plan.modelRoot, drive.location);
    const hasMoved = !inside.startsWith('..') && existsSync(join(root, inside));
    return hasMoved ? { ...drive, location: join(root, inside) } : drive;
  });
  return { ...plan, modelRoot: root, drives };
}
