// Times opening a checkpoint of K3's full size, on sparse files that hold the release's headers and no data.
import { execFileSync } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { builtModule } from '../../support/threads.js';
import { formatBytes } from '../../support/units.js';
import { spreadOf } from '../harness/spread.js';
import { formatRange, formatSeconds } from '../harness/text.js';
import { writeSparseRelease } from '../synth/sparse.js';
import type { OpeningCost } from './open-child.js';

export async function benchOpen(reps: number): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), 'deltafin-open-'));
  try {
    await writeSparseRelease(folder);
    const args = [builtModule('bench/checkpoint/open-child.js'), folder];
    const costs = Array.from(
      { length: reps },
      () => JSON.parse(execFileSync(process.execPath, args, { encoding: 'utf8' })) as OpeningCost,
    );
    const seconds = spreadOf(costs.map((cost) => cost.seconds));
    const peak = Math.max(...costs.map((cost) => cost.peakBytes));
    return `${formatSeconds(seconds.median)} (${formatRange(seconds)}), peak memory ${formatBytes(peak)}`;
  } finally {
    await rm(folder, { recursive: true });
  }
}
