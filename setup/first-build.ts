// Builds the addons on first use, for packages that npm installed without running their scripts.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { dirname, join } from 'node:path';
import { messageOf, UserError } from '../support/errors.js';
import { mkdirWithParents } from '../support/files.js';
import { packageRoot } from '../support/package-root.js';
import { addonPath, isAddonBuilt } from '../support/addons.js';

async function lockBuildFolder(): Promise<() => Promise<void>> {
  const folder = dirname(addonPath('cpu'));
  try {
    mkdirWithParents(folder);
    const { lock } = await import('proper-lockfile');
    return await lock(folder, { retries: { retries: 1800, factor: 1, minTimeout: 1000 } });
  } catch (error) {
    throw new UserError(`cannot build the addons (${messageOf(error)}); run "npm run build" in ${packageRoot}`);
  }
}

export async function ensureAddonsBuilt(): Promise<void> {
  if (isAddonBuilt('cpu') && isAddonBuilt('io')) return;
  const release = await lockBuildFolder();
  try {
    const build = spawn(process.execPath, [join(packageRoot, 'scripts/build.js'), 'addons'], {
      stdio: ['ignore', 2, 2],
    });
    await once(build, 'exit');
    if (build.exitCode !== 0) throw new UserError('the addons are not built; mend the fault above and try again');
  } finally {
    await release();
  }
}
