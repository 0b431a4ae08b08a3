// Which model a plan is for, and what it is called in the output. Kimi K3 can be planned with none of its files.
import { existsSync } from 'node:fs';
import { basename, join } from 'node:path';
import { bundledModelRoot } from '../../model/bundled.js';
import { readConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { K3Config } from '../../model/types.js';
import { isSameGeometry } from '../../placement/planner/plan-file.js';
import type { Plan } from '../../placement/planner/plan.js';
import { isSamePlace } from '../../placement/store/copies.js';
import { readManifest } from '../../setup/install/manifest.js';
import { namedRoot, resolveInstall } from '../../setup/open/resolve.js';
import { isKimiK3, K3_CONFIG, K3_REPO } from '../../setup/releases/kimi-k3.js';
import { pinnedWithConfig } from '../../setup/releases/pinned.js';
import { UserError } from '../../support/errors.js';
import { deltafinHome } from '../../support/home.js';

export interface PlannedModel {
  readonly root: string;
  readonly name: string;
  readonly config: K3Config;
}

const K3_NAME = 'Kimi K3';

function nameOf(root: string, config: K3Config | undefined): string {
  const pinned = config && pinnedWithConfig(config);
  if (pinned) return pinned.name;
  if (isSamePlace(root, bundledModelRoot)) return 'k3-mini';
  return (existsSync(root) ? readManifest(root)?.repo : undefined) ?? basename(root);
}

function unlessUserError<Value>(get: () => Value): Value | undefined {
  try {
    return get();
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

const configAt = (root: string): K3Config | undefined => unlessUserError(() => readConfig(root));

/** The folder that holds Kimi K3, or that `setup` would put it in. */
function rootOfK3(modelRoot: string | undefined): string {
  const named = namedRoot(modelRoot);
  const root = named ?? unlessUserError(() => resolveInstall().root);
  const config = root === undefined ? undefined : configAt(root);
  if (named !== undefined && config && !isKimiK3(config))
    throw new UserError(`${named} holds another model than ${K3_NAME}`);
  return named ?? (config && isKimiK3(config) ? root : undefined) ?? join(deltafinHome(), basename(K3_REPO));
}

export function chooseModel(flags: { readonly model?: 'k3'; readonly modelRoot?: string }): PlannedModel {
  if (flags.model) return { root: rootOfK3(flags.modelRoot), name: K3_NAME, config: K3_CONFIG };
  const root = namedRoot(flags.modelRoot) ?? resolveInstall().root;
  const config = readConfig(root);
  return { root, name: nameOf(root, config), config };
}

/** The config is absent if the plan's model is not on this machine, and is not Kimi K3. */
export function modelOfPlan({ modelRoot: root, geometry }: Plan): Omit<PlannedModel, 'config'> & Partial<PlannedModel> {
  const config = [configAt(root), K3_CONFIG].find((known) => known && isSameGeometry(expertGeometry(known), geometry));
  return { root, name: nameOf(root, config), config };
}

export function describeModel({ root, name }: Omit<PlannedModel, 'config'>): string {
  if (!isSamePlace(root, bundledModelRoot)) return `Model: ${name}, in ${root}.`;
  return `Model: ${name}, the bundled miniature, which is not ${K3_NAME}. "placement plan --model k3" plans ${K3_NAME} with no files.`;
}
