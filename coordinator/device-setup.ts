// Chooses a device, plans its memory, packs the spine if that pays, and loads the model onto it.
import type { SpineCopy } from '../drive-workers/holder.js';
import type { BackendChoice } from '../gpu-worker/backend/device.js';
import { selectBackend } from '../gpu-worker/backend/select.js';
import type { DeviceReport } from '../gpu-worker/thread.js';
import { UserError } from '../support/errors.js';
import { expertGeometry } from '../model/expert-geometry.js';
import type { K3Config, Spine } from '../model/types.js';
import { findDrafters, type DraftSetup } from './drafting/index.js';
import type { Gpu } from './gpu.js';
import { hostMemory } from './memory/host-memory.js';
import { planWarnings } from './memory/describe.js';
import { mostSequences, planMemory, type MemoryPlan, type PlanInput } from './memory/plan.js';
import { copiesInPlace } from './memory/spine-holder.js';
import type { ModelSource } from './model-source.js';
import type { EngineOptions } from './types.js';

export interface DeviceSetup {
  readonly choice: BackendChoice;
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

export async function setUpDevice(
  gpu: Gpu,
  source: ModelSource,
  options: EngineOptions,
  onWarning: (message: string) => void,
): Promise<DeviceSetup> {
  const { checkpoint, experts, drafters, openPackedSpine } = source;
  const { config } = checkpoint;
  const choice = await selectBackend({ device: options.device, threads: options.threads, onWarning });
  await gpu.device.open(choice);
  const device = await gpu.device.report();
  const host = hostMemory();
  const { slotBytes, extraBytes: slabExtraBytes, keepsPacked } = experts.memoryFor(!device.sharesHostMemory);
  const machine = { config, device, host, slotBytes, slabExtraBytes, keepsPacked };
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
  return { choice, device, spine, keepsPacked, ...planned };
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

export async function loadSpine(
  gpu: Gpu,
  config: K3Config,
  { plan, spine }: DeviceSetup,
  onProgress: EngineOptions['onLoadProgress'],
): Promise<void> {
  const { bytes, readBytes } = plan.residency(1, []).spine;
  const total = bytes - readBytes;
  let loaded = 0;
  const report = (more: number): void => onProgress?.(Math.min(total, (loaded += more)), total);
  gpu.on('loaded', report);
  const { context, chunkRows, residentSequences, journalRows } = plan;
  const limits = { context, chunkRows, residentSequences, journalRows, workspaceBytes: plan.standingWorkspaceBytes };
  const share = { layers: [...config.attention.keys()], isFirst: true };
  await gpu.device.load(config, spine, share, plan.tiers, limits).finally(() => gpu.off('loaded', report));
  onProgress?.(total, total);
}
