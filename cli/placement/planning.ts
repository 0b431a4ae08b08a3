// What `placement plan` and `placement simulate` do with their flags, and what they print. Neither changes a store.
import { expertGeometry } from '../../model/expert-geometry.js';
import { describePlan } from '../../placement/planner/describe.js';
import { parseDriveSpecs } from '../../placement/planner/drive-spec.js';
import type { PackChoice } from '../../placement/planner/packing-choice.js';
import { planDrives } from '../../placement/planner/plan-drives.js';
import { loadPlan, PLAN_FILE, savePlan } from '../../placement/planner/plan-file.js';
import { atStoredSize } from '../../placement/planner/stored-size.js';
import { readTrace } from '../../placement/planner/usage-trace.js';
import { readUsage } from '../../placement/planner/usage.js';
import { compareLayouts } from '../../placement/simulator/comparison.js';
import { describeSimulation } from '../../placement/simulator/report-text.js';
import { syntheticLayers, traceLayers } from '../../placement/simulator/workload.js';
import { keepCurrentPlan } from '../../setup/install/current-plan.js';
import { decodeRate } from '../../setup/install/decode-rate.js';
import { predictForPlan } from '../../setup/install/plan-prediction.js';
import { describeSpineShares, spineRoomOf } from '../../setup/install/spine-shares.js';
import { predictionLines } from '../../setup/prediction/describe.js';
import type { GivenSizes } from '../../setup/prediction/hardware.js';
import { checkOutput, replaceOutput } from '../../support/output-file.js';
import { REPORT } from '../../support/report/kind.js';
import { warn } from '../common/terminal.js';
import { chooseModel, describeModel, modelOfPlan } from './model.js';

export interface PlanFlags extends GivenSizes {
  readonly model?: 'k3';
  readonly modelRoot?: string;
  readonly drive: readonly string[];
  readonly usage?: readonly string[];
  readonly trace?: readonly string[];
  readonly survive?: number;
  readonly scale4?: boolean;
  readonly packExperts: PackChoice;
  readonly fresh?: boolean;
  readonly out: string;
}

export interface SimulateFlags extends GivenSizes {
  readonly trace?: readonly string[];
  readonly slow?: number;
  readonly slowShare?: number;
  readonly json?: boolean;
  readonly report?: string;
}

const SYNTHETIC_LAYERS = 1000;
/** More would take minutes and change no digit. */
const MAX_SIMULATED_LAYERS = 10_000;

const printLines = (lines: readonly string[]): void => void process.stdout.write(`${lines.join('\n')}\n`);

export async function plan(flags: PlanFlags): Promise<void> {
  const { survive, scale4, packExperts, fresh, out } = flags;
  const specs = parseDriveSpecs(flags.drive);
  checkOutput(out, PLAN_FILE);
  const model = chooseModel(flags);
  const geometry = expertGeometry(model.config);
  const made = await planDrives({
    modelRoot: model.root,
    geometry,
    specs,
    usage: readUsage([...(flags.usage ?? []), ...(flags.trace ?? [])], geometry, warn),
    survive,
    scale4,
    packExperts,
    decodeRate: () => decodeRate(flags),
    spine: spineRoomOf(model.config),
    fresh,
    onWarning: warn,
  });
  await keepCurrentPlan(out);
  await savePlan(out, made);
  printLines([
    `${describeModel(model)}\n`,
    describePlan(made).trimEnd(),
    ...describeSpineShares(made, model.config),
    ...predictionLines(await predictForPlan(model.config, made, flags)),
    `Wrote ${out}; "deltafin placement apply" carries it out.`,
  ]);
}

export async function simulate(file: string, flags: SimulateFlags): Promise<void> {
  const { trace, slow, slowShare, json, report } = flags;
  const loaded = loadPlan(file);
  if (report !== undefined) checkOutput(report, REPORT);
  const { geometry, usage } = loaded;
  const model = modelOfPlan(loaded);
  const layers =
    trace?.flatMap((path) => traceLayers(readTrace(path, geometry, warn))) ??
    syntheticLayers(geometry, SYNTHETIC_LAYERS, usage);
  if (layers.length > MAX_SIMULATED_LAYERS) {
    warn(`simulating the first ${MAX_SIMULATED_LAYERS} of ${layers.length} layers`);
  }
  const comparison = compareLayouts(atStoredSize(loaded), layers.slice(0, MAX_SIMULATED_LAYERS), {
    model: model.name,
    workload: trace ? 'trace' : 'synthetic',
    slowdown: (slow ?? slowShare) === undefined ? undefined : { factor: slow ?? 3, share: slowShare ?? 0.05 },
  });
  const prediction = model.config && (await predictForPlan(model.config, loaded, flags));
  if (!prediction) warn(`${model.root} has no config.json of this plan’s model, so only its reads are predicted`);
  const predicted = prediction ? predictionLines(prediction) : [];
  if (report !== undefined) {
    const { simulationPage } = await import('../../placement/simulator/report-html.js');
    await replaceOutput(report, REPORT, simulationPage(comparison, describeModel(model), predicted));
  }
  const lines = [
    `${describeModel(model)}\n`,
    describeSimulation(comparison.report).trimEnd(),
    ...(prediction ? ['', ...predicted] : []),
  ];
  printLines(json ? [JSON.stringify({ ...comparison.report, prediction }, null, 2)] : lines);
}
