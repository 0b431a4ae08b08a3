// Chooses a device, plans its memory, and loads the model onto it.
import type { BackendChoice } from '../gpu-worker/backend/device.js';
import { layerLayouts } from '../gpu-worker/models/k3/spine-layout.js';
import { selectBackend } from '../gpu-worker/backend/select.js';
import type { DeviceReport } from '../gpu-worker/thread.js';
import { UserError } from '../support/errors.js';
import { expertGeometry } from '../model/expert-geometry.js';
import { EMBEDDING } from '../model/spine-tensors.js';
import { sum } from '../support/units.js';
import { findDrafters, type DraftSetup } from './drafting/index.js';
import type { Gpu } from './gpu.js';
import { hostMemory } from './memory/host-memory.js';
import { planWarnings } from './memory/describe.js';
import { planMemory, type MemoryPlan, type PlanInput } from './memory/plan.js';
import type { ModelSource } from './model-source.js';
import type { EngineOptions } from './types.js';

export interface DeviceSetup {
  readonly choice: BackendChoice;
  readonly device: DeviceReport;
  readonly plan: MemoryPlan;
  readonly drafters: DraftSetup;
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
  const { checkpoint, spine, experts, drafters } = source;
  const { config } = checkpoint;
  const choice = await selectBackend({ device: options.device, threads: options.threads, onWarning });
  const device = await gpu.device.open(choice);
  const host = hostMemory();
  const input = { config, spine, device, host, options, slotBytes: experts.slotBytes };
  const planned = planWithDrafters(input, drafters ?? (await findDrafters(source, options, onWarning)));
  for (const warning of planWarnings(planned.plan, options, expertGeometry(config), host)) onWarning(warning);
  return { choice, device, ...planned };
}

export async function loadSpine(
  gpu: Gpu,
  { checkpoint: { config }, spine }: ModelSource,
  plan: MemoryPlan,
  onProgress: EngineOptions['onLoadProgress'],
): Promise<void> {
  const streamed = layerLayouts(config, spine)
    .filter((_, layer) => plan.tiers[layer] === 'disk')
    .flatMap(({ attention, mlp }) => [...attention.values(), ...mlp.values()]);
  const skipped = new Set([spine.get(EMBEDDING), ...streamed]);
  const total = sum([...spine.values()].filter((tensor) => !skipped.has(tensor)).map(({ bytes }) => bytes));
  let loaded = 0;
  const report = (bytes: number): void => onProgress?.((loaded += bytes), total);
  gpu.on('loaded', report);
  const { context, chunkRows, standingWorkspaceBytes } = plan;
  await gpu.device
    .load(config, spine, plan.tiers, { context, chunkRows, workspaceBytes: standingWorkspaceBytes })
    .finally(() => gpu.off('loaded', report));
  onProgress?.(total, total);
}
