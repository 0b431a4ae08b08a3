// The machine of the drafting benchmarks: k3-mini with no cache behind a paced drive, so that reads dominate as with K3.
import type { EngineOptions } from '../../coordinator/types.js';
import { bundledModelRoot } from '../../model/bundled.js';

export interface Pace {
  /** The paced drive's rate, in MB a second. */
  readonly mbps: number;
  readonly threads: number;
}

export const pacedMiniature = ({ mbps, threads }: Pace): EngineOptions => ({
  modelRoot: bundledModelRoot,
  device: 'cpu',
  threads,
  cacheGb: 0,
  prefetch: false,
  drives: [`${bundledModelRoot},limit=${mbps}MB/s`],
  onWarning: () => undefined,
});
