// `deltafin doctor`: checks this machine and its install, and prints the findings.
import { Option, type Command } from 'commander';
import { withProgress } from './setup/progress.js';

interface DoctorFlags {
  readonly modelRoot?: string;
  readonly placement?: string;
  readonly runtimeOnly?: boolean;
  readonly deep?: boolean;
  readonly json?: boolean;
}

async function doctor(flags: DoctorFlags): Promise<void> {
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
    .description('check the addons, backends, memory, model and drives; changes nothing and stays offline')
    .option('--model-root <dir>', 'the model (default: the one that run would open)')
    .option('--placement <plan>', 'check the drives of this applied plan')
    .option('--runtime-only', 'leave the model and its drives alone')
    .addOption(new Option('--deep', 'read the whole model and check every hash').conflicts('runtimeOnly'))
    .option('--json', 'print the report as JSON')
    .action(doctor);
}
