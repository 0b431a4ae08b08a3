// Builds the test-only native code, and makes copies of the package with other addons in them.
import { execFile, execFileSync, spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { expect } from '@jest/globals';
import { packageRoot } from '../../support/package-root.js';
import { deltafin, scratchFolder, startNode } from './product.js';

const require = createRequire(import.meta.url);

export const isOnPath = (program) => spawnSync('sh', ['-c', 'command -v "$0"', program]).status === 0;

/** Runs native/Makefile with `extension`, a makefile under test/, read after it. Test files that need one take turns. */
export const make = (extension, ...words) =>
  promisify(execFile)('flock', [
    ...[join(packageRoot, 'test', extension), 'make', '--silent', '-j2', '-C', join(packageRoot, 'native')],
    ...['-f', 'Makefile', '-f', `../test/${extension}`],
    `NODE_API_HEADERS=${require('node-api-headers').include_dir}`,
    `NODE_ADDON_API=${dirname(require.resolve('node-addon-api'))}`,
    ...words,
  ]);

export const builtFile = (name) => join(packageRoot, 'build', name);

/**
 * A copy of the built package with no GPU addon but `addons`, which maps names to files.
 * `deltafin(args, options)` and `node(source, options)` run in it.
 */
export function packageWith(addons = {}) {
  const root = scratchFolder();
  // Node 20's own recursive copy is JavaScript, and much slower.
  execFileSync('cp', ['-R', ...['package.json', 'bin', 'dist'].map((name) => join(packageRoot, name)), root]);
  for (const name of ['node_modules', 'model']) symlinkSync(join(packageRoot, name), join(root, name));
  mkdirSync(join(root, 'build'));
  const files = { cpu: builtFile('cpu.node'), io: builtFile('io.node'), ...addons };
  for (const [name, file] of Object.entries(files)) cpSync(file, join(root, 'build', `${name}.node`));
  return {
    root,
    deltafin: (args, options = {}) => startNode([join(root, 'bin/deltafin.js'), ...args], options).exited,
    node: (source, options = {}) => startNode(['--input-type=module', '-e', source], { cwd: root, ...options }).exited,
  };
}

export const GPU = process.platform === 'darwin' ? 'metal' : 'cuda';

/**
 * A package whose GPU addon is the CPU's with a fault from test/helpers/faulty-gpu.cjs. Its commands share one home.
 * `rebuild` changes the fault, and the addon's bytes with it.
 */
export function packageWithFaultyGpu(fault) {
  const copy = packageWith();
  const home = scratchFolder();
  const rebuild = (newFault) => writeFileSync(join(copy.root, 'build', `${GPU}.node`), newFault);
  const preload = `--require ${JSON.stringify(join(packageRoot, 'test/helpers/faulty-gpu.cjs'))}`;
  const optionsWith = (env) => ({ env: { DELTAFIN_HOME: home, NODE_OPTIONS: preload, ...env } });
  rebuild(fault);
  return {
    home,
    rebuild,
    deltafin: (args, env = {}) => copy.deltafin(args, optionsWith(env)),
    node: (source, env = {}) => copy.node(source, optionsWith(env)),
  };
}

/** Runs the conformance suite on an addon, in a process of its own. Resolves to its summary of each backend. */
export async function conformanceOf(addon, level) {
  const { code, stdout, stderr } = await deltafin(['conformance', addon, level]);
  const lines = stdout.trim().split('\n');
  expect({ code, stderr, failures: lines.filter((line) => line.startsWith('FAIL')) }).toEqual({
    code: 0,
    stderr: '',
    failures: [],
  });
  return lines.filter((line) => line.endsWith('cases passed'));
}
