// A user whose download commands run inside the test's process, which spares each the start of Node and its modules.
import { jest } from '@jest/globals';
import { Command } from 'commander';
import { warn } from '../../cli/common/terminal.js';
import { registerSetup } from '../../cli/setup/command.js';
import { registerWarmExpertCache } from '../../cli/warm-expert-cache.js';
import { UserError } from '../../support/errors.js';
import { succeeded, userOf } from '../helpers/setup.js';

async function runHere(args, env) {
  const result = { code: 0, stdout: '', stderr: '' };
  const inherited = Object.entries(process.env).filter(([name]) => !/^(DELTAFIN_(ROOT|HOME)$|K3_|HF_)/.test(name));
  jest.replaceProperty(process, 'env', { ...Object.fromEntries(inherited), ...env });
  jest.spyOn(process.stderr, 'write').mockImplementation((text) => (result.stderr += text));
  jest.spyOn(console, 'log').mockImplementation((text) => (result.stdout += `${text}\n`));
  try {
    const program = new Command().exitOverride();
    registerSetup(program);
    registerWarmExpertCache(program);
    await program.parseAsync(args, { from: 'user' });
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    warn(error.message);
    result.code = 1;
  } finally {
    jest.restoreAllMocks();
  }
  return result;
}

/** Like `userOf`, for `setup` and `warm-expert-cache`. Its `start` still starts a process. */
export function quickUserOf(hub, extraEnv = {}) {
  const user = userOf(hub, extraEnv);
  const run = (...args) => runHere(args, user.env);
  return { ...user, run, setup: (...args) => succeeded(run(...user.setupArgs, ...args)) };
}
