// `deltafin bench drafting` and `deltafin bench dspark`.
import { tmpdir } from 'node:os';
import type { Command } from 'commander';
import type { DSparkBenchOptions } from '../../bench/drafting/dspark.js';
import { DRAFTER_NAMES, TASK_NAMES, type DrafterName } from '../../bench/drafting/names.js';
import { integerIn, numberIn } from '../common/arguments.js';
import { runOption, someOf } from './options.js';

const TASKS = [...TASK_NAMES, 'wrong'] as const;

interface DraftingFlags {
  readonly task?: readonly (typeof TASKS)[number][];
  readonly drafter?: readonly DrafterName[];
  readonly mbps: number;
  readonly threads: number;
  readonly reps: number;
}

export function registerBenchDrafting(bench: Command): void {
  bench
    .command('drafting')
    .description('compare --draft auto with no drafts and with fixed widths, on k3-mini behind a paced drive')
    .option('--task <names>', `some of ${TASKS.join(',')} (default: all)`, someOf(TASKS))
    .option('--drafter <names>', `some of ${DRAFTER_NAMES.join(',')} (default: all)`, someOf(DRAFTER_NAMES))
    .option('--mbps <n>', 'the drive’s rate in MB/s', numberIn(0.1), 10)
    .option('--threads <n>', 'CPU threads', integerIn(1, 1024), 1)
    .option('--reps <n>', 'runs of each arm of the task "wrong", in which every match misleads', integerIn(1, 100), 3)
    .action(async ({ task = TASKS, drafter = DRAFTER_NAMES, reps, ...pace }: DraftingFlags) => {
      const [{ benchDrafting }, { benchWrongMatches }] = await Promise.all([
        import('../../bench/drafting/gains.js'),
        import('../../bench/drafting/wrong-matches.js'),
      ]);
      const tasks = task.filter((name) => name !== 'wrong');
      if (tasks.length > 0) console.log(await benchDrafting({ ...pace, tasks, drafters: drafter }));
      if (task.includes('wrong')) console.log(`\n${await benchWrongMatches(pace, reps)}`);
    });
}

export function registerBenchDSpark(bench: Command): void {
  bench
    .command('dspark')
    .description('time DSpark’s proposals at the released shapes, on random weights')
    .addOption(runOption('device'))
    .option('--positions <n>', 'the length of the prompt', integerIn(1, 131_072), 4096)
    .option('--scratch <dir>', 'a folder with 10 GB free', tmpdir())
    .action(async (flags: DSparkBenchOptions) => {
      const { benchDSpark } = await import('../../bench/drafting/dspark.js');
      console.log(await benchDSpark(flags));
    });
}
