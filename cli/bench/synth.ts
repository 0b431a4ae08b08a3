// `deltafin bench synth`.
import type { Command } from 'commander';
import { formatBytes } from '../../support/units.js';
import { integerIn } from '../common/arguments.js';
import { progressBar } from '../common/terminal.js';

interface SynthFlags {
  readonly out: string;
  readonly layers: number;
  readonly experts: number;
  readonly vocab?: number;
  readonly seed?: number;
  readonly sparse?: boolean;
}

async function synth(flags: SynthFlags): Promise<void> {
  const { writeSyntheticCheckpoint } = await import('../../bench/synth/checkpoint.js');
  const bar = progressBar('Writing', formatBytes);
  const { bytes } = await writeSyntheticCheckpoint({
    ...flags,
    onProgress: (done, total) => bar.update(done, total),
  }).finally(() => bar.stop());
  console.log(`Wrote ${formatBytes(bytes)} of random weights at K3's width to ${flags.out}`);
}

export function registerBenchSynth(bench: Command): void {
  bench
    .command('synth')
    .description('write a checkpoint of random weights at K3’s real width')
    .requiredOption('--out <dir>', 'a new or empty folder')
    .requiredOption('--layers <n>', 'layers, of which the first is dense (K3 has 93)', integerIn(2, 93))
    .requiredOption('--experts <n>', 'experts per layer, 17.5 MB each (K3 has 896)', integerIn(1, 896))
    .option('--vocab <n>', 'vocabulary size (default: K3’s 163840)', integerIn(512, 1 << 20))
    .option('--sparse', 'give the MLA layers Kimi K3.1’s indexers')
    .option('--seed <n>', 'another set of weights (default: 0)', integerIn(0))
    .action(synth);
}
