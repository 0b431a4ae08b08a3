// Applies a plan for a model that may be an install: reads from the layout that it runs from, and then makes the plan
// its layout if the plan is its own or has changed its stores.
import { loadPlan, savePlan } from '../../placement/planner/plan-file.js';
import type { Plan } from '../../placement/planner/plan.js';
import { applyPlan, type Applied, type ApplyOptions } from '../../placement/store/apply.js';
import { isSamePlace } from '../../placement/store/copies.js';
import { refuseOtherPlan } from '../../placement/store/open.js';
import { recordFoldedHashes, type HashProgress } from '../check/hashes.js';
import { currentPlanFile, isSameLayout } from './current-plan.js';
import { appliedPlanPath, planPath } from './layout.js';
import { readManifest } from './manifest.js';

export interface InstallApplyOptions extends ApplyOptions {
  readonly onHashing?: HashProgress;
}

const sharesStore = (a: Plan, b: Plan): boolean =>
  a.drives.some(({ kind, id }) => kind === 'store' && b.drives.some((other) => other.id === id));

/** `isInstalled` says that commands now use the plan with no flag. */
export async function applyToInstall(
  file: string,
  plan: Plan,
  options: InstallApplyOptions,
): Promise<Applied & { readonly isInstalled: boolean }> {
  const { checkpoint, damaged } = options;
  const { root } = checkpoint;
  if (readManifest(root)?.installed !== 'drives') return { ...(await applyPlan(plan, options)), isInstalled: false };
  refuseOtherPlan(plan, checkpoint);
  const currentFile = currentPlanFile(root);
  const current = loadPlan(currentFile);
  const isOwnFile = isSamePlace(file, planPath(root));
  const isInstalled = isOwnFile || sharesStore(plan, current);
  if (isInstalled && plan.packExperts) await recordFoldedHashes(checkpoint, options.onHashing);
  const applied = await applyPlan(plan, { ...options, previous: current.drives.map(({ location }) => location) });
  if (isInstalled && !damaged && !isSameLayout(plan, current)) {
    await savePlan(appliedPlanPath(root), plan);
    // A plan that is waiting in the user's file stays there.
    if (!isOwnFile && currentFile === planPath(root)) await savePlan(currentFile, plan);
  }
  return { ...applied, isInstalled };
}
