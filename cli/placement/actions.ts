// What the `placement` commands do with their flags, and what they print.
import { writeFileSync } from 'node:fs';
import { openCheckpoint } from '../../model/checkpoint.js';
import { readConfig } from '../../model/config.js';
import { messageOf, UserError } from '../../support/errors.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { SourceOptions } from '../../placement/store/apply-sources.js';
import { applyPlan, type Applied, type ApplyOptions } from '../../placement/store/apply.js';
import { describePlan } from '../../placement/planner/describe.js';
import { parseDriveSpecs } from '../../placement/planner/drive-spec.js';
import { namedRoot, resolveInstall } from '../../setup/open/resolve.js';
import { planDrives } from '../../placement/planner/plan-drives.js';
import { loadPlan, refuseForeignFile, savePlan } from '../../placement/planner/plan-file.js';
import type { Plan } from '../../placement/planner/plan.js';
import { compareLayouts } from '../../placement/simulator/comparison.js';
import { describeSimulation } from '../../placement/simulator/report-text.js';
import { syntheticLayers, traceLayers } from '../../placement/simulator/workload.js';
import { refuseOtherPlan } from '../../placement/store/open.js';
import { restoreManifests } from '../../placement/store/restore-manifest.js';
import { readTrace } from '../../placement/planner/usage-trace.js';
import { readUsage } from '../../placement/planner/usage.js';
import { describeChecks, isFaulty, repairable, verifyPlan } from '../../placement/store/verify.js';
import { formatBytes } from '../../support/units.js';
import { byteProgress } from './progress.js';
import { warn } from '../common/terminal.js';

export interface PlanFlags {
  readonly modelRoot?: string;
  readonly drive: readonly string[];
  readonly usage?: readonly string[];
  readonly trace?: readonly string[];
  readonly survive?: number;
  readonly scale4?: boolean;
  readonly fresh?: boolean;
  readonly out: string;
}

export interface SimulateFlags {
  readonly trace?: readonly string[];
  readonly slow?: number;
  readonly slowShare?: number;
  readonly json?: boolean;
  readonly report?: string;
}

export interface StoreFlags {
  readonly modelRoot?: string;
  readonly from?: readonly string[];
  readonly repair?: boolean;
}

const SYNTHETIC_LAYERS = 1000;
/** More would take minutes and change no digit. */
const MAX_SIMULATED_LAYERS = 10_000;

export async function plan(flags: PlanFlags): Promise<void> {
  const specs = parseDriveSpecs(flags.drive);
  refuseForeignFile(flags.out);
  const modelRoot = namedRoot(flags.modelRoot) ?? resolveInstall().root;
  const geometry = expertGeometry(readConfig(modelRoot));
  const usage = readUsage([...(flags.usage ?? []), ...(flags.trace ?? [])], geometry, warn);
  const { survive, scale4, fresh } = flags;
  const made = await planDrives({ modelRoot, geometry, specs, usage, survive, scale4, fresh, onWarning: warn });
  await savePlan(flags.out, made);
  process.stdout.write(`${describePlan(made)}Wrote ${flags.out}; "deltafin placement apply" carries it out.\n`);
}

export async function simulate(file: string, { trace, slow, slowShare, json, report }: SimulateFlags): Promise<void> {
  const loaded = loadPlan(file);
  const { geometry, usage } = loaded;
  const layers =
    trace?.flatMap((path) => traceLayers(readTrace(path, geometry, warn))) ??
    syntheticLayers(geometry, SYNTHETIC_LAYERS, usage);
  if (layers.length > MAX_SIMULATED_LAYERS)
    warn(`simulating the first ${MAX_SIMULATED_LAYERS} of ${layers.length} layers`);
  const comparison = compareLayouts(loaded, layers.slice(0, MAX_SIMULATED_LAYERS), {
    workload: trace ? 'trace' : 'synthetic',
    slowdown: (slow ?? slowShare) === undefined ? undefined : { factor: slow ?? 3, share: slowShare ?? 0.05 },
  });
  if (report !== undefined) {
    const html = (await import('../../placement/simulator/report-html.js')).simulationPage(comparison);
    try {
      writeFileSync(report, html);
    } catch (error) {
      throw new UserError(`cannot write ${report}: ${messageOf(error)}`);
    }
  }
  process.stdout.write(
    json ? `${JSON.stringify(comparison.report, null, 2)}\n` : describeSimulation(comparison.report),
  );
}

async function sourceOptions({ modelRoot }: Plan, flags: StoreFlags): Promise<SourceOptions> {
  const from = parseDriveSpecs(flags.from ?? []);
  const checkpoint = await openCheckpoint(flags.modelRoot ?? modelRoot);
  return { checkpoint, from, onWarning: warn };
}

async function applyShowingProgress(loaded: Plan, options: ApplyOptions): Promise<Applied> {
  const [copying, tidying] = [byteProgress('Copying'), byteProgress('Tidying')];
  return applyPlan(loaded, { ...options, onCopying: copying.update, onCompacting: tidying.update }).finally(() => {
    copying.stop();
    tidying.stop();
  });
}

export async function apply(file: string, flags: StoreFlags): Promise<void> {
  const loaded = loadPlan(file);
  const { experts, copiedBytes, rewrittenBytes } = await applyShowingProgress(
    loaded,
    await sourceOptions(loaded, flags),
  );
  const copied = experts > 0 ? `Copied ${formatBytes(copiedBytes)} of ${experts} experts.` : 'Nothing needed copying.';
  const tidied =
    rewrittenBytes > 0 ? ` Rewrote ${formatBytes(rewrittenBytes)} within drives to drop or recode blocks.` : '';
  process.stdout.write(`${copied}${tidied} The plan is applied; use it with --placement ${file}\n`);
}

export async function verify(file: string, flags: StoreFlags): Promise<void> {
  const loaded = loadPlan(file);
  const options = await sourceOptions(loaded, flags);
  refuseOtherPlan(loaded, options.checkpoint);
  if (flags.repair) await restoreManifests(loaded, { identity: options.checkpoint.identity });
  const progress = byteProgress('Verifying');
  const checks = await verifyPlan(loaded, options, progress.update).finally(progress.stop);
  process.stdout.write(describeChecks(loaded, checks));
  const faultyOf = (kind: string): string =>
    checks
      .flatMap((check, drive) => (isFaulty(check) && loaded.drives[drive].kind === kind ? check.location : []))
      .join(', ');
  const [stores, copies] = [faultyOf('store'), faultyOf('copy')];
  if (stores && !flags.repair)
    throw new UserError(`blocks are damaged or missing on ${stores}; restore them with --repair`);
  if (stores) {
    const { experts, copiedBytes } = await applyShowingProgress(loaded, {
      ...options,
      damaged: repairable(loaded, checks),
    });
    process.stdout.write(
      `Repaired ${experts} ${experts === 1 ? 'expert' : 'experts'}, writing ${formatBytes(copiedBytes)}.\n`,
    );
  }
  if (copies)
    throw new UserError(
      `blocks are damaged or missing on ${copies}, a copy that is never written; restore it, or plan without it`,
    );
  if (!stores) process.stdout.write('Nothing is damaged or missing.\n');
}
