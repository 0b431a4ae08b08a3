// `deltafin bench bulk`.
import type { Command } from 'commander';
import { integerIn } from '../common/arguments.js';
import { someOf } from './options.js';

const COMMANDS = ['score', 'batch'] as const;
const LINES = [1000, 10_000, 100_000];

interface BulkFlags {
  readonly command?: readonly (typeof COMMANDS)[number][];
  readonly lines?: readonly number[];
}

export function registerBenchBulk(bench: Command): void {
  bench
    .command('bulk')
    .description('measure the peak memory of score and batch by the number of lines, on a tiny synthetic model')
    .option('--command <names>', `some of ${COMMANDS.join(',')} (default: both)`, someOf(COMMANDS))
    .option('--lines <counts>', `the inputs’ lengths (default: ${LINES.join(',')})`, (text) =>
      text.split(',').map(integerIn(1, 1_000_000)),
    )
    .action(async ({ command = COMMANDS, lines = LINES }: BulkFlags) => {
      const [{ benchBulk }, { interruption }] = await Promise.all([
        import('../../bench/bulk/memory.js'),
        import('./run.js'),
      ]);
      console.log(await benchBulk({ commands: command, lines, signal: interruption() }));
    });
}
