// Measures the peak memory and the speed of `deltafin setup`, as it fetches a synthetic shard from the emulated hub.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { explainWriteFault } from '../../support/disk-space.js';
import { UserError } from '../../support/errors.js';
import { packageRoot } from '../../support/package-root.js';
import { formatBytes, formatRate, sum } from '../../support/units.js';
import { writeSyntheticCheckpoint } from '../synth/checkpoint.js';
import { EmulatedHub } from './emulated-hub.js';

const REPO = 'synthetic/k3';
const REPORT_PEAK = 'process.on("exit", () => console.log("peak", process.resourceUsage().maxRSS * 1024))';
/** Each of the two drives holds a little over half of the experts, so that both are needed. */
const DRIVE_BYTES_PER_EXPERT = 9_375_000;

export interface DownloadBenchOptions {
  /** Where the scratch files go: the shard, and the install made from it. */
  readonly dir: string;
  readonly experts: number;
}

export interface DownloadBench {
  readonly shardBytes: number;
  /** `rate` is in bytes a second, and includes the hash check. */
  readonly installs: readonly { readonly name: string; readonly peakResidentBytes: number; readonly rate: number }[];
}

async function timeSetup(endpoint: string, folder: string, flags: readonly string[]) {
  const setup = ['setup', '--repo', REPO, '--model-root', join(folder, 'model'), ...flags];
  const started = performance.now();
  const child = spawn(
    process.execPath,
    ['--import', `data:text/javascript,${REPORT_PEAK}`, join(packageRoot, 'bin/deltafin.js'), ...setup],
    { env: { HF_ENDPOINT: endpoint, HF_HOME: folder, DELTAFIN_HOME: folder }, stdio: ['ignore', 'pipe', 'inherit'] },
  );
  const [output] = await Promise.all([text(child.stdout), once(child, 'exit')]);
  if (child.exitCode !== 0) throw new UserError(`setup exited with ${child.exitCode ?? child.signalCode}`);
  // Threads print a peak too; the main thread's comes last.
  const peakResidentBytes = Number([...output.matchAll(/^peak (\d+)$/gm)].at(-1)?.[1]);
  return { peakResidentBytes, seconds: (performance.now() - started) / 1000 };
}

export async function benchDownload({ dir, experts }: DownloadBenchOptions): Promise<DownloadBench> {
  let scratch: string | undefined;
  let hub: EmulatedHub | undefined;
  try {
    scratch = mkdtempSync(join(dir, 'deltafin-download-'));
    const [source, target] = [join(scratch, 'source'), join(scratch, 'target')];
    await writeSyntheticCheckpoint({ out: source, layers: 2, experts, vocab: 2048, narrow: true });
    const sizes = readdirSync(source).map((name) => statSync(join(source, name)).size);
    const capacity = `${(experts * DRIVE_BYTES_PER_EXPERT) / 1e6}MB`;
    const drives = ['a', 'b'].flatMap((name) => ['--drive', `${join(target, name)},rate=1GB/s,capacity=${capacity}`]);
    hub = await EmulatedHub.start({ [REPO]: source });
    const installs = [];
    for (const [name, flags] of Object.entries({ 'one folder': ['--full'], 'two drives': drives })) {
      const { peakResidentBytes, seconds } = await timeSetup(hub.endpoint, target, flags);
      installs.push({ name, peakResidentBytes, rate: sum(sizes) / seconds });
      rmSync(target, { recursive: true });
    }
    return { shardBytes: Math.max(...sizes), installs };
  } catch (error) {
    throw explainWriteFault(error, dir);
  } finally {
    hub?.close();
    if (scratch) rmSync(scratch, { recursive: true, force: true });
  }
}

export function describeDownloadBench({ shardBytes, installs }: DownloadBench): string {
  const lines = installs.map(
    ({ name, peakResidentBytes, rate }) =>
      `${name}: peak RSS ${formatBytes(peakResidentBytes)}, ${formatRate(rate)} with the hash check`,
  );
  return [`largest shard: ${formatBytes(shardBytes)}`, ...lines].join('\n');
}
