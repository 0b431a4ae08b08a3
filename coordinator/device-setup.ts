// Chooses and opens the devices, plans their memory, and packs the spine if that pays.
import type { SpineCopy } from '../drive-workers/holder.js';
import { choiceName, type BackendChoice } from '../gpu-worker/backend/device.js';
import { selectDevices } from '../gpu-worker/backend/select.js';
import type { DeviceReport } from '../gpu-worker/thread.js';
import { UserError } from '../support/errors.js';
import { expertGeometry } from '../model/expert-geometry.js';
import type { Spine } from '../model/types.js';
import { findDrafters, type DraftSetup } from './drafting/index.js';
import type { Gpu } from './gpu.js';
import { helpfulDevices } from './memory/device-choice.js';
import { hostMemory } from './memory/host-memory.js';
import { planWarnings } from './memory/describe.js';
import { mostSequences, NO_DRAFTS, planMemory, type MemoryPlan, type PlanInput } from './memory/plan.js';
import { copiesInPlace } from './memory/spine-holder.js';
import type { ModelSource } from './model-source.js';
import type { EngineOptions } from './types.js';

export interface OpenDevice {
  readonly gpu: Gpu;
  readonly choice: BackendChoice;
  readonly report: DeviceReport;
}

export interface DeviceSetup {
  /** At least one. They are all of one backend. */
  readonly opened: readonly OpenDevice[];
  /** The first one's report. */
  readonly device: DeviceReport;
  readonly plan: MemoryPlan;
  readonly drafters: DraftSetup;
  /** The source's spine, packed if the plan says so. */
  readonly spine: Spine;
  /** Whether experts stay packed until they reach the device. */
  readonly keepsPacked: boolean;
}

/** Drafters that take more than this share of the device cost more in streamed spine and lost cache than they save. */
const MOST_FOR_DRAFTERS = 0.25;

function planWithDrafters(
  input: Omit<PlanInput, 'drafts'>,
  drafters: DraftSetup,
): Pick<DeviceSetup, 'plan' | 'drafters'> {
  const { needs } = drafters;
  try {
    const plan = planMemory({ ...input, drafts: needs });
    if (needs.bytes <= MOST_FOR_DRAFTERS * plan.budgets[0].total) return { plan, drafters };
  } catch (error) {
    if (!(error instanceof UserError) || needs.bytes === 0) throw error;
  }
  return planWithDrafters(input, drafters.withLess());
}

/** All that a plan needs to know of the machine. */
function machineWith(
  { checkpoint, experts }: ModelSource,
  [device, ...moreDevices]: readonly (DeviceReport & { card?: string })[],
): Omit<PlanInput, 'drafts' | 'options'> & { keepsPacked: boolean } {
  const { slotBytes, extraBytes: slabExtraBytes, keepsPacked } = experts.memoryFor(!device.sharesHostMemory);
  return { config: checkpoint.config, device, moreDevices, host: hostMemory(), slotBytes, slabExtraBytes, keepsPacked };
}

async function openDevices(
  startGpu: () => Gpu,
  source: ModelSource,
  options: EngineOptions,
  onWarning: (message: string) => void,
): Promise<OpenDevice[]> {
  const first = startGpu(); // Its thread starts while the devices are being chosen.
  const helps = (taken: readonly DeviceReport[], another: DeviceReport): boolean =>
    helpfulDevices({ ...machineWith(source, [...taken, another]), options, drafts: NO_DRAFTS }).length > taken.length;
  const choices = await selectDevices({ device: options.device, threads: options.threads, onWarning, helps });
  const gpus = choices.map((_, device) => (device === 0 ? first : startGpu()));
  await Promise.all(gpus.map((gpu, device) => gpu.device.open(choices[device])));
  // Opening takes memory, and two of the devices may be one card.
  return Promise.all(
    gpus.map(async (gpu, device) => ({ gpu, choice: choices[device], report: await gpu.device.report() })),
  );
}

/** `startGpu` is called once for each device. Its caller closes the workers, also if this fails. */
export async function setUpDevices(
  startGpu: () => Gpu,
  source: ModelSource,
  options: EngineOptions,
  onWarning: (message: string) => void,
): Promise<DeviceSetup> {
  const { drafters, openPackedSpine } = source;
  const opened = await openDevices(startGpu, source, options, onWarning);
  const machine = machineWith(
    source,
    opened.map(({ choice, report }) => ({ ...report, card: choice.name === 'cuda' ? choiceName(choice) : undefined })),
  );
  const { config, host, keepsPacked } = machine;
  const device = opened[0].report;
  const asGiven = { ...options, packSpine: 'off' } as const;

  let { spine } = source;
  let planned = planWithDrafters(
    { ...machine, spine, options: openPackedSpine ? options : asGiven },
    drafters ?? (await findDrafters(source, { ...options, parallel: mostSequences({ device, options }) }, onWarning)),
  );
  if (planned.plan.packsSpine && openPackedSpine) {
    // The first plan had to estimate the packed sizes.
    spine = await openPackedSpine(options.onPackProgress, onWarning);
    planned = planWithDrafters({ ...machine, spine, options: asGiven }, planned.drafters);
  }
  for (const warning of planWarnings(planned.plan, options, expertGeometry(config), host, device)) onWarning(warning);
  return { opened, device, spine, keepsPacked, ...planned };
}

/** Where the drives can read streamed layers from, unless no pass or context that the plan allows would stream any. */
export async function findSpineCopies(
  source: ModelSource,
  { plan, spine }: DeviceSetup,
): Promise<readonly SpineCopy[]> {
  const fullest = plan.residency(plan.passRowsFor([]), new Array<number>(plan.parallel).fill(plan.context));
  if (fullest.spine.readBytes === 0) return [];
  return source.spineCopies?.(spine) ?? copiesInPlace(spine, expertGeometry(source.checkpoint.config).blockBytes);
}
