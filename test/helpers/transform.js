import { createHash } from 'node:crypto';
import { transformSync } from 'esbuild';

const OPTIONS = { loader: 'ts', format: 'esm', target: 'node20', sourcemap: 'inline' };

export default {
  getCacheKey: (source, sourcefile) =>
    createHash('sha256')
      .update([JSON.stringify(OPTIONS), sourcefile, source].join('\0'))
      .digest('hex'),
  process: (source, sourcefile) => transformSync(source, { ...OPTIONS, sourcefile }),
};
