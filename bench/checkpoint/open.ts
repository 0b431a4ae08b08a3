// Times opening a checkpoint of K3's full size, on sparse files that hold the release's headers and no data.
// Usage: node dist/bench/open-checkpoint.js
import { execFileSync } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { openCheckpoint } from '../../model/checkpoint.js';

const RUNS = 5;
const root = process.argv.at(2);

if (root) {
  const start = performance.now();
  await openCheckpoint(root);
  const seconds = (performance.now() - start) / 1000;
  console.log(`${seconds.toFixed(2)} s, peak memory ${Math.round(process.resourceUsage().maxRSS * 1.024e-3)} MB`);
} else {
  const { writeSparseRelease } = await import('../synth/sparse.js');
  const folder = await mkdtemp(join(tmpdir(), 'deltafin-open-'));
  try {
    await writeSparseRelease(folder);
    for (let run = 0; run < RUNS; run++)
      execFileSync(process.execPath, [process.argv[1], folder], { stdio: 'inherit' });
  } finally {
    await rm(folder, { recursive: true });
  }
}
