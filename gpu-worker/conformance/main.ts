// Runs the conformance suite from a shell. It needs only Node, dist/ and build/.
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { loadAddon } from '../../support/addons.js';
import type { BackendAddon } from '../backend/backend.js';
import { LEVELS, runConformance, type ConformanceResult, type Level } from './suite.js';

const USAGE = `usage: main.js cpu|cuda|metal|FILE.node [${LEVELS.join('|')}] [REGEX for the names of cases]`;

function print({ name, milliseconds, failure }: ConformanceResult): void {
  console.log(failure === undefined ? `ok    ${name} (${milliseconds.toFixed(0)} ms)` : `FAIL  ${name}: ${failure}`);
}

function passes(addon: BackendAddon, instructionSet: string, level: Level, match: RegExp): boolean {
  const backend = new addon.Backend({ threads: 0, ordinal: 0, instructionSet });
  const { description } = backend.info();
  const results = runConformance(backend, level, { match, onResult: print });
  const passed = results.filter(({ failure }) => failure === undefined).length;
  console.log(`${description}: ${passed} of ${results.length} cases passed`);
  backend.close();
  return passed > 0 && passed === results.length;
}

function main([target = '', levelName = 'standard', pattern = '']: string[]): boolean {
  const level = LEVELS.find((name) => name === levelName);
  if (target === '' || !level) throw new Error(USAGE);
  const addon = (
    target.endsWith('.node') ? createRequire(import.meta.url)(resolve(target)) : loadAddon(target)
  ) as BackendAddon;
  const sets = addon.instructionSets();
  return (sets.length > 0 ? sets : ['']).map((set) => passes(addon, set, level, new RegExp(pattern))).every(Boolean);
}

try {
  process.exitCode = main(process.argv.slice(2)) ? 0 : 1;
} catch (error) {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
}
