// `deltafin setup`, and the commands that add one drafter later.
import { Option, type Command } from 'commander';
import { UserError } from '../../support/errors.js';
import type { Finding } from '../../setup/check/finding.js';
import type { SetupRequest } from '../../setup/install/setup-plan.js';
import { collect, numberIn } from '../common/arguments.js';
import { addMachineFlags, packExpertsOption } from '../placement/flags.js';
import { withProgress, workersOption, type ByteProgress } from './progress.js';

interface SetupFlags extends Omit<SetupRequest, 'onWarning'> {
  readonly check?: boolean;
  readonly workers: number;
}

function report(findings: readonly Finding[]): void {
  for (const { status, message, fix } of findings) console.log(`${status}: ${message}${fix ? `; ${fix}` : ''}`);
  if (findings.some(({ status }) => status === 'error')) throw new UserError('the check found faults');
}

const checkOptions = ({ modelRoot }: SetupFlags, { onProgress }: ByteProgress) => ({
  modelRoot,
  deep: true,
  onProgress: (done: number, total: number) => onProgress('checking', done, total),
});

async function check(flags: SetupFlags): Promise<void> {
  const { checkInstall } = await import('../../setup/check/check.js');
  const { chooseModelRoot } = await import('../../setup/install/setup-plan.js');
  if (flags.model) flags = { ...flags, modelRoot: chooseModelRoot({ ...flags, onWarning: () => undefined }) };
  report(await withProgress((progress) => checkInstall(checkOptions(flags, progress))));
}

async function setup(flags: SetupFlags): Promise<void> {
  if (flags.check) return check(flags);
  const { planSetup } = await import('../../setup/install/setup-plan.js');
  const { pinnedWithConfig } = await import('../../setup/releases/pinned.js');
  const { describeExpectedSpeed, describeSetup, describeShortage } =
    await import('../../setup/install/setup-summary.js');
  const { install } = await import('../../setup/install/install.js');
  const root = await withProgress(async ({ onProgress, onWarning }) => {
    const plan = await planSetup({ ...flags, onWarning });
    console.log(describeSetup(plan));
    const startsLongDownload = pinnedWithConfig(plan.config) !== undefined && !plan.download?.earlier;
    if (flags.dryRun || startsLongDownload) console.log(await describeExpectedSpeed(plan, flags));
    const shortage = describeShortage(plan);
    if (shortage && !flags.dryRun) throw new UserError(shortage);
    if (shortage) onWarning(shortage);
    if (!flags.dryRun) await install(plan, { ...flags, onProgress });
    return plan.root;
  });
  const { recordedRoot } = await import('../../setup/install/record.js');
  if (flags.dryRun) console.log('\nThis was a dry run: nothing was installed.');
  else console.log(`\n${root} is ready. Try: deltafin chat${recordedRoot() === root ? '' : ` --model-root "${root}"`}`);
}

async function setupDrafters(kind: 'dspark' | 'qwen', flags: SetupFlags): Promise<void> {
  const { addDrafters, checkDrafters } = await import('../../setup/install/add-drafters.js');
  if (flags.check) report(await withProgress((progress) => checkDrafters(kind, checkOptions(flags, progress))));
  else console.log((await withProgress((progress) => addDrafters(kind, { ...flags, ...progress }))).join('\n'));
}

export function registerSetup(program: Command): void {
  addMachineFlags(program.command('setup'))
    .description('download Kimi K3 or K3.1 Pro, or go on with a download')
    .addOption(
      new Option('--model <name>', 'which to install (default: the installed one, else k3)').choices(['k3', 'k3.1']),
    )
    .option('--full', 'fetch every expert (the default, where they fit)')
    .addOption(new Option('--stream', 'fetch the spine only, and experts on demand').conflicts(['full', 'drive']))
    .option('--model-root <dir>', 'where it goes (default: DELTAFIN_ROOT, the installed model, or ~/.deltafin)')
    .option('--drive <spec>', 'spread the experts over drives: PATH[,rate=7.1GB/s][,capacity=1TB]; repeatable', collect)
    .addOption(
      new Option('--keep-gb <gb>', 'with --stream: disk for fetched experts (default: half of what is free)')
        .argParser(numberIn(0, 1e6))
        .conflicts(['full', 'drive']),
    )
    .addOption(packExpertsOption())
    .option('--include-qwen', 'also fetch the Qwen3 drafters')
    .option('--repo <owner/name>', 'the repository on the hub (default: moonshotai’s, for the model)')
    .option(
      '--revision <name>',
      'a commit, tag or branch (default: 9f62e4e9 for Kimi K3, 80aff651 for K3.1, else main)',
    )
    .addOption(workersOption())
    .option('--dry-run', 'only show what would go where')
    .addOption(new Option('--check', 'check every hash of the install, offline').conflicts(['dryRun', 'repair']))
    .option('--repair', 'check every hash, and fetch again what does not match')
    .action(setup);

  for (const [kind, what] of [
    ['qwen', 'the Qwen3 drafters'],
    ['dspark', 'the DSpark drafter'],
  ] as const) {
    program
      .command(`setup-${kind}`, { hidden: kind === 'dspark' })
      .description(`add ${what} to the installed model`)
      .option('--model-root <dir>', 'the model (default: DELTAFIN_ROOT, or the installed model)')
      .option('--check', 'check the hashes instead, offline')
      .addOption(workersOption())
      .action((flags: SetupFlags) => setupDrafters(kind, flags));
  }
}
