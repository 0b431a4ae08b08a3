// What `placement apply` and `placement verify` do with their flags, and what they print.
import { existsSync } from 'node:fs';
import { openCheckpoint } from '../../model/checkpoint.js';
import { parseDriveSpecs } from '../../placement/planner/drive-spec.js';
import { loadPlan } from '../../placement/planner/plan-file.js';
import type { Plan } from '../../placement/planner/plan.js';
import type { SourceOptions } from '../../placement/store/apply-sources.js';
import type { ApplyOptions } from '../../placement/store/apply.js';
import { refuseOtherPlan } from '../../placement/store/open.js';
import { restoreManifests } from '../../placement/store/restore-manifest.js';
import { describeChecks, isFaulty, repairable, verifyPlan } from '../../placement/store/verify.js';
import { applyToInstall } from '../../setup/install/apply-plan.js';
import { findDamagedShares, spreadSpine } from '../../setup/install/spine-shares.js';
import { UserError } from '../../support/errors.js';
import { formatBytes } from '../../support/units.js';
import { warn } from '../common/terminal.js';
import { byteProgress } from './progress.js';

export interface StoreFlags {
  readonly modelRoot?: string;
  readonly from?: readonly string[];
  readonly repair?: boolean;
}

const print = (line: string): void => void process.stdout.write(`${line}\n`);

async function sourceOptions({ modelRoot }: Plan, flags: StoreFlags): Promise<SourceOptions> {
  const from = parseDriveSpecs(flags.from ?? []);
  if (flags.modelRoot === undefined && !existsSync(modelRoot)) {
    throw new UserError(
      `the plan’s model folder ${modelRoot} does not exist; give --model-root if it has moved, ` +
        'or download the model with "deltafin setup"',
    );
  }
  return { checkpoint: await openCheckpoint(flags.modelRoot ?? modelRoot), from, onWarning: warn };
}

function applyShowingProgress(file: string, plan: Plan, options: ApplyOptions): ReturnType<typeof applyToInstall> {
  const bars = ['Hashing', 'Copying', 'Rewriting'].map(byteProgress);
  const [onHashing, onCopying, onCompacting] = bars.map(({ update }) => update);
  return applyToInstall(file, plan, { ...options, onHashing, onCopying, onCompacting }).finally(() => {
    for (const bar of bars) bar.stop();
  });
}

function spreadShowingProgress(plan: Plan, { checkpoint }: SourceOptions): Promise<void> {
  const { update, stop } = byteProgress('Laying out the spine');
  return spreadSpine(plan, checkpoint, { onProgress: update, onWarning: warn }).finally(stop);
}

export async function apply(file: string, flags: StoreFlags): Promise<void> {
  const plan = loadPlan(file);
  const options = await sourceOptions(plan, flags);
  const { experts, copiedBytes, rewrittenBytes, isInstalled } = await applyShowingProgress(file, plan, options);
  await spreadShowingProgress(plan, options);
  const copied = experts > 0 ? `Copied ${formatBytes(copiedBytes)} of ${experts} experts.` : 'Nothing needed copying.';
  const rewritten =
    rewrittenBytes > 0 ? ` Rewrote ${formatBytes(rewrittenBytes)} within drives to drop or recode blocks.` : '';
  const use = isInstalled ? 'the install now runs from it.' : `use it with --placement ${file}`;
  print(`${copied}${rewritten} The plan is applied; ${use}`);
}

export async function verify(file: string, flags: StoreFlags): Promise<void> {
  const plan = loadPlan(file);
  const options = await sourceOptions(plan, flags);
  const { checkpoint } = options;
  refuseOtherPlan(plan, checkpoint);
  const restored = flags.repair ? await restoreManifests(plan, { identity: checkpoint.identity }) : [];
  for (const manifest of restored) print(`Wrote ${manifest} anew.`);
  const progress = byteProgress('Verifying');
  const checks = await verifyPlan(plan, options, progress.update).finally(progress.stop);
  process.stdout.write(describeChecks(plan, checks));
  const faultyOf = (kind: string): string =>
    checks
      .flatMap((check, drive) => (isFaulty(check) && plan.drives[drive].kind === kind ? check.location : []))
      .join(', ');
  const [stores, copies] = [faultyOf('store'), faultyOf('copy')];
  const shares = (await findDamagedShares(plan, checkpoint)).join(', ');
  if ((stores || shares) && !flags.repair) {
    const fault = stores
      ? `blocks are damaged or missing on ${stores}`
      : `blocks of the spine are damaged on ${shares}`;
    throw new UserError(`${fault}; restore them with --repair`);
  }
  if (stores) {
    const damaged = repairable(plan, checks);
    const { experts, copiedBytes } = await applyShowingProgress(file, plan, { ...options, damaged });
    print(`Repaired ${experts} ${experts === 1 ? 'expert' : 'experts'}, writing ${formatBytes(copiedBytes)}.`);
  }
  if (stores || shares) await spreadShowingProgress(plan, options);
  if (shares) print(`Laid the spine out again on ${shares}.`);
  if (copies) {
    throw new UserError(
      `blocks are damaged or missing on ${copies}, a copy that is never written; restore it, or plan without it`,
    );
  }
  if (!stores && !shares) print('Nothing is damaged or missing.');
}
