// `deltafin bench download`: the memory and speed of `setup`, over loopback.
import { tmpdir } from 'node:os';
import type { Command } from 'commander';
import type { DownloadBenchOptions } from '../../bench/download/download.js';
import { integerIn } from '../common/arguments.js';

async function download(flags: DownloadBenchOptions & { readonly json?: boolean }): Promise<void> {
  const { benchDownload, describeDownloadBench } = await import('../../bench/download/download.js');
  const result = await benchDownload(flags);
  console.log(flags.json ? JSON.stringify(result) : describeDownloadBench(result));
}

export function registerBenchDownload(bench: Command): void {
  bench
    .command('download')
    .description('the peak memory and speed of setup, fetching a synthetic shard from an emulated hub on loopback')
    .option('--dir <dir>', 'a folder for scratch files of twice the shard’s size', tmpdir())
    .option('--experts <n>', 'experts in the shard, 17.5 MB each', integerIn(16, 896), 288)
    .option('--json', 'print one JSON object; rates are bytes a second')
    .action(download);
}
