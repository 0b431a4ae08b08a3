// Opens the checkpoint that its argument names, in a process of its own so that the peak memory is that of opening.
import { openCheckpoint } from '../../model/checkpoint.js';

export interface OpeningCost {
  readonly seconds: number;
  readonly peakBytes: number;
}

const start = performance.now();
await openCheckpoint(process.argv[2]);
const cost: OpeningCost = {
  seconds: (performance.now() - start) / 1000,
  peakBytes: 1024 * process.resourceUsage().maxRSS,
};
console.log(JSON.stringify(cost));
