// `deltafin bench open`.
import type { Command } from 'commander';
import { integerIn } from '../common/arguments.js';

export function registerBenchOpen(bench: Command): void {
  bench
    .command('open')
    .description('time opening a checkpoint of K3’s full size, on sparse files')
    .option('--reps <n>', 'runs, each in a new process', integerIn(1, 100), 5)
    .action(async ({ reps }: { readonly reps: number }) => {
      const { benchOpen } = await import('../../bench/checkpoint/open.js');
      console.log(await benchOpen(reps));
    });
}
