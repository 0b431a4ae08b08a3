import { createHash } from 'node:crypto';
import { transformSync } from 'esbuild';

// In jest's sandbox each use of a global is a slow lookup, which makes numeric loops several times slower.
const HOT_GLOBALS = [
  'Math',
  'Number',
  'BigInt',
  'Infinity',
  'NaN',
  'Array',
  'Set',
  'Map',
  'Uint8Array',
  'Float32Array',
  'Float64Array',
];
const banner = `const { ${HOT_GLOBALS.join(', ')} } = globalThis;`;

export default {
  getCacheKey: (source, sourcefile) =>
    createHash('sha256').update([banner, sourcefile, source].join('\0')).digest('hex'),
  process: (source, sourcefile) =>
    transformSync(source, { loader: 'ts', format: 'esm', target: 'node20', sourcemap: 'inline', sourcefile, banner }),
};
