// Decides which model a command opens, and with which placement.
import { homedir } from 'node:os';
import { resolve } from 'node:path';
import { bundledModelRoot } from '../../model/bundled.js';
import { UserError } from '../../support/errors.js';
import { findCachedSnapshot } from '../hub/cache.js';
import { currentPlanFile } from '../install/current-plan.js';
import { hasUpstreamLayout, planPath } from '../install/layout.js';
import { readManifest } from '../install/manifest.js';
import { installedRoot } from '../install/record.js';

export interface Install {
  readonly root: string;
  /** An applied plan's file. */
  readonly placement?: string;
  /** True when nothing was named or found, so that the bundled k3-mini stands in. */
  readonly isDefaultMiniature: boolean;
}

/** The root that the user names by flag, by environment or by working in it. */
export function namedRoot(modelRoot: string | undefined): string | undefined {
  if (modelRoot === '') throw new UserError('the model root is empty; give a folder');
  const named = modelRoot ?? (process.env.DELTAFIN_ROOT || (hasUpstreamLayout('.') ? '.' : undefined));
  // The shell leaves ~ alone inside quotes and after --model-root=.
  return named === undefined ? undefined : resolve(named.replace(/^~(?=\/|$)/, homedir));
}

export function resolveInstall(options: { readonly modelRoot?: string; readonly placement?: string } = {}): Install {
  const root = namedRoot(options.modelRoot) ?? installedRoot() ?? findCachedSnapshot();
  if (root === undefined) return { root: bundledModelRoot, placement: options.placement, isDefaultMiniature: true };
  const manifest = readManifest(root);
  if (manifest && !manifest.installed) {
    throw new UserError(
      `the download into ${root} is unfinished; resume it with: deltafin setup --model-root "${root}"`,
    );
  }
  const namesOwnPlan = options.placement === undefined || resolve(options.placement) === planPath(root);
  const placement = manifest?.installed === 'drives' && namesOwnPlan ? currentPlanFile(root) : options.placement;
  return { root, placement, isDefaultMiniature: false };
}
