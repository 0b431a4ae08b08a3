// Where the bundled model lies, and how its copies are recognised.
import { join } from 'node:path';
import { packageRoot } from '../support/package-root.js';

/** k3-mini: K3's architecture in 19 MB, with none of its weights. */
export const bundledModelRoot = join(packageRoot, 'model', 'k3-mini');

/** What `Checkpoint.identity` is for k3-mini, so that its copies are known too. */
export const MINIATURE_IDENTITY = 'd777198dffc030072d3ff10d79c6fc9b';
