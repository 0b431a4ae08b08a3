// Bundles each NAME.bundle.ts with the libraries that it imports, so that those need only be development dependencies.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { root } from './tools.js';

/** @param {string} path */
export const isBundle = (path) => path.endsWith('.bundle.ts');

/**
 * The licences of the packages that the files `inputs` belong to, as a comment.
 * @param {string[]} inputs
 */
export function licenceComment(inputs) {
  const folders = new Set(inputs.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  const notices = [...folders].sort().map((folder) => {
    const read = (/** @type {string} */ name) => readFileSync(join(root, folder, name), 'utf8');
    const { name, version, license } = JSON.parse(read('package.json'));
    const texts = readdirSync(join(root, folder)).filter((file) => /^(licen[cs]e|notice)/i.test(file));
    return [`${name} ${version} (${license})`, ...texts.map(read)].join('\n\n');
  });
  return `/* This file holds these packages:\n\n${notices.join('\n\n').replaceAll('*/', '* /')}\n*/\n`;
}

/**
 * @param {string} source
 * @param {import('esbuild').BuildOptions} options
 */
export async function bundle(source, options) {
  const { build } = await import('esbuild');
  const { outputFiles, metafile } = await build({
    ...options,
    entryPoints: [source],
    absWorkingDir: root,
    bundle: true,
    format: 'esm',
    minify: true,
    legalComments: 'none',
    external: ['canvas'], // linkedom uses it only where it is installed.
    metafile: true,
    write: false,
  });
  const licences = licenceComment(Object.keys(metafile.inputs));
  return outputFiles.map(({ path, text }) => ({ path, text: text + licences }));
}
