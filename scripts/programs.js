// Bundles each module that starts a process or a thread into dist/programs/. Node takes about a millisecond to load a
// module, and a run needs some six hundred. A bundle evaluates a module no earlier than the sources do.
import { dirname, join, relative } from 'node:path';
import { licenceComment } from './bundles.js';
import { dist, root } from './tools.js';

/** Small libraries that most programs need. */
const INLINED = /^(cli-progress|cli-table3|commander|lru-cache|p-limit|p-retry|proxy-from-env|zod)$/;
/** Libraries that only some commands need. An import would move to the bundle's top, and load them for all. */
const REQUIRED = /^(fastify|msgpackr|piscina|prom-client|refa|undici|write-file-atomic|yaml)$/;

export const programsFolder = join(dist, 'programs');

/** @param {string} module */
export const isProgram = (module) => /(\/cli\/main|\/child|[/-]thread)\.js$/.test(module);

/** @param {string} module */
export const programOf = (module) => join(programsFolder, relative(dist, module));

/**
 * @param {string} outfile
 * @returns {import('esbuild').Plugin}
 */
const chooseLibraries = (outfile) => ({
  name: 'libraries',
  setup(build) {
    build.onResolve({ filter: /^[^./][^:]*$/ }, ({ path, kind, importer, namespace }) => {
      if (namespace === 'required') return { external: true };
      if (INLINED.test(path) || !importer.startsWith(dist)) return undefined;
      return kind === 'import-statement' && REQUIRED.test(path) ? { path, namespace: 'required' } : { external: true };
    });
    build.onResolve({ filter: /\.bundle\.js$/ }, ({ path, resolveDir, namespace }) =>
      namespace === 'required'
        ? { external: true }
        : { path: relative(dirname(outfile), join(resolveDir, path)), namespace: 'required' },
    );
    build.onLoad({ filter: /./, namespace: 'required' }, ({ path }) => ({
      contents: `module.exports = require('${path}');`,
    }));
    // We use zod's English messages, and its other fifty languages are half of its size.
    build.onLoad({ filter: /\/zod\/.*\/locales\/index\.js$/ }, () => ({ contents: '' }));
  },
});

/** @param {string} module A built module. */
export async function bundleProgram(module) {
  const { build } = await import('esbuild');
  const outfile = programOf(module);
  const { outputFiles, metafile } = await build({
    entryPoints: [module],
    outfile,
    absWorkingDir: root,
    bundle: true,
    format: 'esm',
    platform: 'node',
    target: 'node20',
    banner: { js: `const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);` },
    legalComments: 'none',
    plugins: [chooseLibraries(outfile)],
    metafile: true,
    write: false,
  });
  return { path: outfile, text: outputFiles[0].text + licenceComment(Object.keys(metafile.inputs)) };
}
