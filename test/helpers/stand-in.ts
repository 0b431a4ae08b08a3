// Opens the stand-in GPU of stand-in-gpu.cjs, in this process or under the built product.
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { packageRoot } from '../../support/package-root.js';
import { open } from './cpu.js';

const { standInGpu, ORDERS } = createRequire(import.meta.url)('./stand-in-gpu.cjs');

/** The ways in which its streams can run. */
export const STREAM_ORDERS = ORDERS;

export const openStandIn = (settings = {}) => standInGpu(open('cpu', { threads: 1 }), settings);

/** Options for `deltafin`, `startNode` and `inProduct`, under which the device `cpu` is the stand-in GPU. */
export const onStandIn = (settings = {}) => ({
  env: {
    NODE_OPTIONS: `--require ${JSON.stringify(join(packageRoot, 'test/helpers/stand-in-preload.cjs'))}`,
    STAND_IN_GPU: JSON.stringify(settings),
  },
});
