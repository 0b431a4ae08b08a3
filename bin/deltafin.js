#!/usr/bin/env node
// Starts the command line, first building whatever an install without scripts left unbuilt.
import { existsSync } from 'node:fs';

const MAIN = 'dist/programs/cli/main.js';

/** These need no addon, or must change nothing. */
const BUILDS_NOTHING = ['doctor', 'help', 'tokenize', 'upgrade', '-h', '--help', '-V', '--version'];

/** @param {string} path */
const at = (path) => new URL(`../${path}`, import.meta.url);

const hasAddons = existsSync(at('build/cpu.node')) && existsSync(at('build/io.node'));
const needsAddons = !BUILDS_NOTHING.includes(process.argv.at(2) ?? 'help') && !process.argv.includes('--help');

if (!existsSync(at(MAIN))) {
  const { run } = await import('../scripts/tools.js');
  if (!run(process.execPath, ['scripts/build.js', 'dependencies', 'js'])) process.exit(1);
}
if (!hasAddons && needsAddons) {
  const { ensureAddonsBuilt } = await import(at('dist/setup/first-build.js').href);
  await ensureAddonsBuilt().catch((/** @type {Error} */ error) => {
    console.error(`deltafin: ${error.message}`);
    process.exit(1);
  });
}
await import(at(MAIN).href);
