// The peak memory of `deltafin setup` while it fetches a 5 GB shard over loopback.
// Usage: node dist/bench/download-memory.js [FOLDER], with 11 GB free in FOLDER.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { packageRoot } from '../../support/package-root.js';
import { formatBytes, formatRate, sum } from '../../support/units.js';
import { EmulatedHub } from './emulated-hub.js';
import { writeSyntheticCheckpoint } from '../synth/checkpoint.js';

const EXPERTS = 288;
const REPORT_PEAK = 'process.on("exit", () => console.log("peak", process.resourceUsage().maxRSS * 1024))';

async function measure(endpoint: string, folder: string, flags: readonly string[]): Promise<[number, number]> {
  const setup = ['setup', '--repo', 'synthetic/k3', '--model-root', join(folder, 'model'), ...flags];
  const started = performance.now();
  const child = spawn(
    process.execPath,
    ['--import', `data:text/javascript,${REPORT_PEAK}`, join(packageRoot, 'bin/deltafin.js'), ...setup],
    { env: { HF_ENDPOINT: endpoint, HF_HOME: folder, DELTAFIN_HOME: folder }, stdio: ['ignore', 'pipe', 'inherit'] },
  );
  const [output] = await Promise.all([text(child.stdout), once(child, 'exit')]);
  if (child.exitCode !== 0) throw new Error(`setup exited with ${child.exitCode}`);
  return [Number([...output.matchAll(/^peak (\d+)$/gm)].at(-1)?.[1]), (performance.now() - started) / 1000];
}

const scratch = mkdtempSync(join(process.argv.at(2) ?? tmpdir(), 'deltafin-download-'));
const [source, target] = [join(scratch, 'source'), join(scratch, 'target')];
const drives = ['a', 'b'].flatMap((name) => ['--drive', `${join(target, name)},rate=1GB/s,capacity=2.7GB`]);
try {
  await writeSyntheticCheckpoint({ out: source, layers: 2, experts: EXPERTS, vocab: 2048, narrow: true });
  const sizes = readdirSync(source).map((name) => statSync(join(source, name)).size);
  console.log(`largest shard: ${formatBytes(Math.max(...sizes))}`);
  const hub = await EmulatedHub.start({ 'synthetic/k3': source });
  try {
    for (const [label, flags] of Object.entries({ 'one folder': ['--full'], 'two drives': drives })) {
      const [peak, seconds] = await measure(hub.endpoint, target, flags);
      console.log(`${label}: peak RSS ${formatBytes(peak)}, ${formatRate(sum(sizes) / seconds)} with the hash check`);
      rmSync(target, { recursive: true });
    }
  } finally {
    hub.close();
  }
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
