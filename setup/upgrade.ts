// Upgrades a checkout. The new version is built and tried in a folder of its own, so a failure changes nothing.
import { spawnSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readdirSync, renameSync, rmSync, utimesSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { UserError } from '../support/errors.js';
import { withInstallLock } from '../support/lock.js';

const BUILT_FOLDERS = ['node_modules', 'build', 'dist'];
const BACKEND_CHOICE = 'build/backends.txt';

function git(folder: string, args: readonly string[], fault?: string): string {
  const { status, stdout, stderr, error } = spawnSync('git', args, { cwd: folder, encoding: 'utf8' });
  if (error) throw new UserError(`cannot run git: ${error.message}`);
  if (status !== 0) throw new UserError(fault ?? `git ${args[0]} failed: ${stderr.trim()}`);
  return stdout.trim();
}

/** The commit to move to, if there is a newer one. */
function fetchTarget(root: string): string | undefined {
  if (git(root, ['status', '--porcelain', '--untracked-files=no'])) {
    throw new UserError(`${root} has uncommitted changes; commit or stash them first`);
  }
  git(root, ['rev-parse', '@{upstream}'], `${root} is not on a branch that follows a remote one; check one out first`);
  git(root, ['fetch', '--quiet']);
  const [ahead, behind] = git(root, ['rev-list', '--left-right', '--count', 'HEAD...@{upstream}']).split(/\s+/);
  if (behind === '0') return undefined;
  if (ahead !== '0') throw new UserError(`${root} has diverged from its remote branch; rebase or merge it yourself`);
  return git(root, ['rev-parse', '@{upstream}']);
}

function buildAndTry(root: string, staging: string, commit: string): void {
  git(root, ['clone', '--quiet', '--shared', '--no-checkout', '.', staging]);
  git(staging, ['checkout', '--quiet', '--detach', commit]);
  if (existsSync(join(root, 'node_modules'))) {
    cpSync(join(root, 'node_modules'), join(staging, 'node_modules'), { recursive: true, verbatimSymlinks: true });
  }
  const backends = ['cpu', ...['cuda', 'metal'].filter((name) => existsSync(join(root, 'build', `${name}.node`)))];
  const env = { ...process.env, DELTAFIN_BACKENDS: backends.join(), DELTAFIN_HOME: join(staging, '.home') };
  const succeeds = (...args: string[]): boolean =>
    spawnSync(process.execPath, args, { cwd: staging, env, stdio: ['ignore', 'ignore', 2] }).status === 0;
  const smokeTest = ['run', '--model-root', 'model/k3-mini', '--device', 'cpu', '--prompt', 'Hello', '--max-new', '1'];
  if (
    !succeeds('scripts/build.js', 'dependencies', 'js', 'types', 'addons') ||
    !succeeds('bin/deltafin.js', ...smokeTest)
  ) {
    throw new UserError(`the new version (${commit.slice(0, 8)}) did not build and run; this one is unchanged`);
  }
  // The build has remembered the backends given above, but later builds should follow the user's own choice.
  rmSync(join(staging, BACKEND_CHOICE), { force: true });
  if (existsSync(join(root, BACKEND_CHOICE))) cpSync(join(root, BACKEND_CHOICE), join(staging, BACKEND_CHOICE));
}

function switchOver(root: string, staging: string, commit: string): void {
  git(root, ['merge', '--quiet', '--ff-only', commit]);
  mkdirSync(join(staging, '.old'));
  for (const folder of BUILT_FOLDERS.filter((name) => existsSync(join(staging, name)))) {
    if (existsSync(join(root, folder))) renameSync(join(root, folder), join(staging, '.old', folder));
    renameSync(join(staging, folder), join(root, folder));
  }
  // The merge has made the sources newer than the addons, which make would then build again.
  const now = new Date();
  for (const name of readdirSync(join(root, 'build'), { recursive: true, encoding: 'utf8' })) {
    utimesSync(join(root, 'build', name), now, now);
  }
}

function npmAdvice(root: string): string {
  if (basename(dirname(root)) !== 'node_modules') {
    throw new UserError(`${root} is neither a git checkout nor installed by npm; download the new version yourself`);
  }
  const project = dirname(dirname(root));
  const command = existsSync(join(project, 'package.json'))
    ? `npm update --prefix "${project}" deltafin`
    : 'npm update --global deltafin';
  return `This deltafin was installed by npm. Upgrade it with:\n${command}`;
}

/** Returns what to tell the user. */
export async function upgrade(root: string): Promise<string> {
  if (!existsSync(join(root, '.git'))) return npmAdvice(root);
  const commit = fetchTarget(root);
  if (commit === undefined) return 'deltafin is up to date.';
  const staging = join(root, '.upgrade');
  await withInstallLock(root, () => {
    try {
      rmSync(staging, { recursive: true, force: true });
      buildAndTry(root, staging, commit);
      switchOver(root, staging, commit);
    } finally {
      rmSync(staging, { recursive: true, force: true });
    }
  });
  return `deltafin is upgraded to ${commit.slice(0, 8)}.`;
}
