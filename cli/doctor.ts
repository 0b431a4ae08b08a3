// `deltafin doctor`: checks this machine and its install, and prints the findings.
import { Option, type Command } from 'commander';
import { UserError } from '../support/errors.js';
import { collect } from './common/arguments.js';
import { warn } from './common/terminal.js';
import { withProgress } from './setup/progress.js';

interface DoctorFlags {
  readonly modelRoot?: string;
  readonly placement?: string;
  readonly runtimeOnly?: boolean;
  readonly deep?: boolean;
  readonly json?: boolean;
  readonly report?: string;
  readonly drive?: readonly string[];
}

async function writeReport(file: string, { drive: drives = ['.'], json }: DoctorFlags): Promise<void> {
  const { MACHINE_REPORT, makeMachineReport } = await import('../bench/machine-report/report.js');
  const { describeMachineReport } = await import('../bench/machine-report/describe.js');
  const { checkOutput, replaceOutput } = await import('../support/output-file.js');
  checkOutput(file, MACHINE_REPORT);
  const report = await makeMachineReport({ drives, onStep: warn });
  const text = JSON.stringify(report, null, 2);
  // Printed first, so that a failed write does not lose minutes of measuring.
  console.log(json ? text : describeMachineReport(report));
  await replaceOutput(file, MACHINE_REPORT, `${text}\n`);
  warn(`wrote ${file}, which holds none of your paths; please attach it to an issue`);
  if (!report.ok) process.exitCode = 1;
}

async function doctor(flags: DoctorFlags): Promise<void> {
  if (flags.report !== undefined) return writeReport(flags.report, flags);
  if (flags.drive) throw new UserError('--drive needs --report; to check the drives of a model, give --placement');
  const { examine } = await import('../setup/doctor/doctor.js');
  const { describeReport } = await import('../setup/doctor/describe.js');
  const report = await withProgress(({ onProgress }) =>
    examine({ ...flags, onProgress: (done, total) => onProgress('hashing', done, total) }),
  );
  console.log(flags.json ? JSON.stringify(report, null, 2) : describeReport(report));
  if (!report.ok) process.exitCode = 1;
}

export function registerDoctor(program: Command): void {
  program
    .command('doctor')
    .description('check the addons, backends, memory, model and drives, offline and without changing them')
    .option('--model-root <dir>', 'the model (default: the one that run would open)')
    .option('--placement <plan>', 'check the drives of this applied plan')
    .option('--runtime-only', 'leave the model and its drives alone')
    .addOption(new Option('--deep', 'read the whole model and check every hash').conflicts('runtimeOnly'))
    .addOption(
      new Option(
        '--report [file]',
        'also measure the device and the drives, without a model, and write a file to send us',
      )
        .preset('deltafin-report.json')
        .conflicts(['modelRoot', 'placement', 'deep']),
    )
    .option(
      '--drive <dir>',
      'with --report, a folder on a drive to measure; repeat for each (default: this folder)',
      collect,
    )
    .option('--json', 'print the report as JSON')
    .action(doctor);
}
