// `deltafin conformance`: runs the backends' conformance suite on one addon, once for each of its kernel sets.
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { Argument, InvalidArgumentError, type Command } from 'commander';
import type { BackendAddon } from '../gpu-worker/backend/backend.js';
import { LEVELS, type Level } from '../gpu-worker/conformance/levels.js';
import type { ConformanceResult } from '../gpu-worker/conformance/suite.js';
import { loadAddon } from '../support/addons.js';
import { messageOf, UserError } from '../support/errors.js';

function print({ name, milliseconds, failure }: ConformanceResult): void {
  console.log(failure === undefined ? `ok    ${name} (${milliseconds.toFixed(0)} ms)` : `FAIL  ${name}: ${failure}`);
}

function parsePattern(text: string): RegExp {
  try {
    return new RegExp(text);
  } catch (error) {
    throw new InvalidArgumentError(messageOf(error));
  }
}

function addonNamed(target: string): BackendAddon {
  if (target.endsWith('.node')) return createRequire(import.meta.url)(resolve(target)) as BackendAddon;
  if (['cpu', 'cuda', 'metal'].includes(target)) return loadAddon(target) as BackendAddon;
  throw new UserError(`there is no backend "${target}"; give cpu, cuda, metal or the path of a .node file`);
}

async function conformance(target: string, level: Level, match?: RegExp): Promise<void> {
  const { runConformance } = await import('../gpu-worker/conformance/suite.js');
  const addon = addonNamed(target);
  const sets = addon.instructionSets();
  for (const instructionSet of sets.length > 0 ? sets : ['']) {
    const backend = new addon.Backend({ threads: 0, ordinal: 0, instructionSet });
    const results = runConformance(backend, level, { match, onResult: print });
    const passed = results.filter(({ failure }) => failure === undefined).length;
    console.log(`${backend.info().description}: ${passed} of ${results.length} cases passed`);
    backend.close();
    if (passed === 0 || passed < results.length) process.exitCode = 1;
  }
}

export function registerConformance(program: Command): void {
  program
    .command('conformance')
    .description('check a backend’s kernels against float64, and against themselves to the bit')
    .argument('<backend>', 'cpu, cuda, metal, or the path of a .node file')
    .addArgument(new Argument('[level]', 'each level includes those before it').choices(LEVELS).default('standard'))
    .argument('[pattern]', 'run only the cases whose names match this regular expression', parsePattern)
    .action(conformance);
}
