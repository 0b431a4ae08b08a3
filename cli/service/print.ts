// Turns the flags of `deltafin service` into a service that does not depend on the folder or the shell it was made in.
import { homedir, totalmem, userInfo } from 'node:os';
import { join, resolve } from 'node:path';
import type { Command } from 'commander';
import { openCheckpoint } from '../../model/checkpoint.js';
import { resolveInstall } from '../../setup/open/resolve.js';
import { launchdPlist } from '../../setup/service/launchd.js';
import { systemdUnit } from '../../setup/service/systemd.js';
import { UserError } from '../../support/errors.js';
import { deltafinHome } from '../../support/home.js';
import { packageRoot } from '../../support/package-root.js';
import { applyConfigFile } from '../coordinate/config-flags.js';

export type GivenFlag = readonly [name: string, value: string | undefined];

interface ServiceFlags {
  readonly format?: 'systemd' | 'launchd';
  readonly config?: string;
  readonly modelRoot?: string;
}

const PATH_FLAGS = ['config', 'placement', 'state-dir', 'draft-model', 'router-trace', 'drive'];
const FOLDER_FLAGS = ['state-dir', 'draft-model'];

const absolute = (path: string): string =>
  /^https?:\/\//i.test(path) ? path : resolve(path.replace(/^~(?=\/|$)/, homedir));

async function chosenModelRoot(command: Command): Promise<string> {
  const { config } = command.opts<ServiceFlags>();
  if (config !== undefined) applyConfigFile(command, config);
  const { root, isDefaultMiniature } = resolveInstall(command.opts<ServiceFlags>());
  if (isDefaultMiniature) {
    throw new UserError(
      `no model is installed; run "deltafin setup", or serve the miniature with --model-root ${root}`,
    );
  }
  await openCheckpoint(root);
  return root;
}

export async function printService(command: Command, given: readonly GivenFlag[]): Promise<void> {
  if (given.some(([name]) => name === 'api-key')) {
    throw new UserError('every user can read a service’s command; put api-key in a private file, and give --config');
  }
  const root = await chosenModelRoot(command);
  const flags = given
    .filter(([name]) => name !== 'model-root')
    .map(([name, value]): GivenFlag => [name, value && PATH_FLAGS.includes(name) ? absolute(value) : value]);
  const args = [['model-root', root], ...flags].map(([name, value]) =>
    value === undefined ? `--${name}` : `--${name}=${value}`,
  );
  const service = {
    command: [process.execPath, join(packageRoot, 'bin/deltafin.js'), 'coordinate', ...args],
    environment: { DELTAFIN_HOME: resolve(deltafinHome()) },
    user: userInfo().username,
    folders: [root, ...flags.flatMap(([name, value]) => (value && FOLDER_FLAGS.includes(name) ? value : []))],
    logFile: join(homedir(), 'Library/Logs/deltafin.log'),
    ramBytes: totalmem(),
  };
  const unspeakable = [...service.command, service.environment.DELTAFIN_HOME].find((text) => /\p{Cc}/u.test(text));
  if (unspeakable)
    throw new UserError(`${JSON.stringify(unspeakable)} has a control character, which a service cannot hold`);
  const { format = process.platform === 'darwin' ? 'launchd' : 'systemd' } = command.opts<ServiceFlags>();
  process.stdout.write((format === 'launchd' ? launchdPlist : systemdUnit)(service));
}
