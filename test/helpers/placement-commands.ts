// Runs the `setup` and `placement` commands inside the test's process, where a start costs nothing.
import { jest } from '@jest/globals';
import { Command } from 'commander';
import { warn } from '../../cli/common/terminal.js';
import { registerPlacement } from '../../cli/placement/command.js';
import { registerSetup } from '../../cli/setup/command.js';
import { scratchFolder } from './product.js';

/** Flags that spare `plan` the measuring of this machine for its prediction. */
export const ANY_MACHINE = ['--ram-gb', '64', '--vram-gb', '24'];

/** Answers as `deltafin()` does. Commands must not overlap, since they share the environment and the streams. */
export async function runInProcess(args, env = {}) {
  const result = { code: 0, stdout: '', stderr: '' };
  const capture = (stream) => (text) => ((result[stream] += text), true);
  const spies = [
    jest.spyOn(console, 'log').mockImplementation((text) => capture('stdout')(`${text}\n`)),
    ...['stdout', 'stderr'].map((stream) => jest.spyOn(process[stream], 'write').mockImplementation(capture(stream))),
  ];
  const [savedEnv, wasTerminal] = [process.env, process.stderr.isTTY];
  const inherited = Object.entries(savedEnv).filter(([name]) => !/^(DELTAFIN_ROOT$|K3_|HF_)/.test(name));
  process.env = { ...Object.fromEntries(inherited), DELTAFIN_HOME: scratchFolder(), HF_HOME: scratchFolder(), ...env };
  process.stderr.isTTY = false;
  try {
    const program = new Command('deltafin').enablePositionalOptions().exitOverride();
    for (const register of [registerSetup, registerPlacement]) register(program);
    await program.parseAsync(args, { from: 'user' });
  } catch (error) {
    warn(error.message);
    result.code = 1;
  } finally {
    process.env = savedEnv;
    process.stderr.isTTY = wasTerminal;
    for (const spy of spies) spy.mockRestore();
  }
  return result;
}
