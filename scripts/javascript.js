// Builds dist/ from the TypeScript sources: JavaScript file for file, and the library's types.
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, relative } from 'node:path';
import { bundle, isBundle } from './bundles.js';
import { BuildError, root, run } from './tools.js';

const dist = join(root, 'dist');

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
function writeIfChanged({ path, text }) {
  if (existsSync(path) && readFileSync(path, 'utf8') === text) return;
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.${process.pid}`, text);
  renameSync(`${path}.${process.pid}`, path);
}

function removeStaleOutput() {
  for (const path of filesUnder(dist)) {
    const source = relative(dist, path).replace(/\.(js|d\.ts)$/, '.ts');
    if (source.endsWith('.ts') && !existsSync(join(root, source))) rmSync(path, { force: true });
  }
}

export async function buildJavaScript() {
  const { build } = await import('esbuild');
  const sources = sourceFiles();
  const options = { outbase: root, outdir: dist, target: 'node20' };
  const entryPoints = sources.filter((path) => !isBundle(path));
  const outputs = await Promise.all([
    build({ ...options, entryPoints, write: false }).then(({ outputFiles }) => outputFiles),
    ...sources.filter(isBundle).map((path) => bundle(path, options)),
  ]).catch((/** @type {unknown} */ cause) => {
    throw new BuildError('the TypeScript sources did not build', { cause });
  });
  outputs.flat().forEach(writeIfChanged);
  removeStaleOutput();
}

/** The library's types: those of index.ts and of what it imports. */
export function buildDeclarations() {
  const builtAt = statSync(join(dist, 'index.d.ts'), { throwIfNoEntry: false })?.mtimeMs ?? 0;
  if (sourceFiles().every((path) => statSync(path).mtimeMs < builtAt)) return;
  const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
  if (!run(process.execPath, [tsc, '-p', 'scripts/tsconfig.types.json'])) {
    throw new BuildError('the type declarations did not build');
  }
}
