// Builds dist/ from the TypeScript sources: JavaScript file for file, the programs' bundles, and the library's types.
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, relative } from 'node:path';
import { bundle, isBundle } from './bundles.js';
import { bundleProgram, isProgram, programOf, programsFolder } from './programs.js';
import { BuildError, dist, root, run } from './tools.js';

/** @param {string} folder */
const filesUnder = (folder) =>
  readdirSync(folder, { recursive: true, encoding: 'utf8' }).map((name) => join(folder, name));

function sourceFiles() {
  /** @type {string[]} */
  const included = JSON.parse(readFileSync(join(root, 'tsconfig.json'), 'utf8')).include;
  return included
    .map((name) => join(root, name))
    .filter((path) => existsSync(path))
    .flatMap((path) => (path.endsWith('.ts') ? path : filesUnder(path)))
    .filter((path) => path.endsWith('.ts') && !path.endsWith('.d.ts'));
}

/**
 * Renames into place, since a running engine may start a thread from this file at any moment.
 * @param {{ path: string, text: string }} file
 */
function write({ path, text }) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.${process.pid}`, text);
  renameSync(`${path}.${process.pid}`, path);
}

/** @param {{ path: string, text: string }} file */
const isChanged = ({ path, text }) => !existsSync(path) || readFileSync(path, 'utf8') !== text;

/** @param {string} path */
const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

/** @param {unknown} cause */
function refuseSources(cause) {
  return Promise.reject(new BuildError('the TypeScript sources did not build', { cause }));
}

function removeStaleOutput() {
  for (const path of filesUnder(dist)) {
    const source = relative(path.startsWith(programsFolder) ? programsFolder : dist, path).replace(
      /\.(js|d\.ts)$/,
      '.ts',
    );
    if (source.endsWith('.ts') && !existsSync(join(root, source))) rmSync(path, { force: true });
  }
}

/** @param {string[]} modules */
async function buildPrograms(modules) {
  const newest = Math.max(...[...modules, join(root, 'package-lock.json')].map(changedAt));
  const stale = modules.filter((module) => isProgram(module) && changedAt(programOf(module)) <= newest);
  (await Promise.all(stale.map(bundleProgram)).catch(refuseSources)).forEach(write);
}

export async function buildJavaScript() {
  const { build } = await import('esbuild');
  const sources = sourceFiles();
  const options = { outbase: root, outdir: dist, target: 'node20' };
  const entryPoints = sources.filter((path) => !isBundle(path));
  const outputs = await Promise.all([
    build({ ...options, entryPoints, write: false }).then(({ outputFiles }) => outputFiles),
    ...sources.filter(isBundle).map((path) => bundle(path, options)),
  ]).catch(refuseSources);
  outputs.flat().filter(isChanged).forEach(write);
  removeStaleOutput();
  await buildPrograms(outputs.flat().map(({ path }) => path));
}

/** The library's types: those of index.ts and of what it imports. */
export function buildDeclarations() {
  const builtAt = changedAt(join(dist, 'index.d.ts'));
  if (sourceFiles().every((path) => changedAt(path) < builtAt)) return;
  const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
  if (!run(process.execPath, [tsc, '-p', 'scripts/tsconfig.types.json'])) {
    throw new BuildError('the type declarations did not build');
  }
}
