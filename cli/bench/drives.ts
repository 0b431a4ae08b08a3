// The flags of `bench drives`.
import type { Command } from 'commander';
import type { DriveBenchOptions } from '../../bench/drives/drives.js';
import { integerIn, numberIn, oneOf } from '../common/arguments.js';
import { warn } from '../common/terminal.js';

async function drives(flags: Omit<DriveBenchOptions, 'onWarning'> & { readonly json?: boolean }): Promise<void> {
  const { benchDrives, describeDriveBench } = await import('../../bench/drives/drives.js');
  const result = await benchDrives({ ...flags, onWarning: warn });
  console.log(flags.json ? JSON.stringify(result) : describeDriveBench(result));
}

export function registerBenchDrives(bench: Command): void {
  bench
    .command('drives')
    .description('read real-size experts from one drive beside fio, and from 1 to 4 paced drives beside round-robin')
    .option('--dir <dir>', 'a folder on the drive to measure, for a scratch file', '.')
    .option('--only <part>', 'unpaced or ladder', oneOf(['unpaced', 'ladder']))
    .option('--experts <n>', 'experts in the scratch file, 17.5 MB each', integerIn(1, 896), 128)
    .option('--rounds <n>', 'turns that fio and the unpaced drive take', integerIn(1, 1000), 5)
    .option('--scale <n>', 'pace the drives at the reference rig’s rates divided by this', numberIn(1, 1000), 40)
    .option('--layers <n>', 'layers to time at each step of the ladder', integerIn(1, 10_000), 12)
    .option('--trace <file>', 'take the layers from this router trace (default: uniform routes)')
    .option('--json', 'print one JSON object; times are seconds, and rates bytes a second')
    .action(drives);
}
