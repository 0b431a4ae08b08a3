// Finds and loads the native addons in build/.
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { UserError } from './errors.js';
import { packageRoot } from './package-root.js';

export const addonPath = (name: string): string => join(packageRoot, 'build', `${name}.node`);

export const isAddonBuilt = (name: string): boolean => existsSync(addonPath(name));

export function loadAddon(name: string): unknown {
  if (!isAddonBuilt(name)) throw new UserError(`the ${name} addon is not built; run "npm run build" in ${packageRoot}`);
  return createRequire(import.meta.url)(addonPath(name));
}
