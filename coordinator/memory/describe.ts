// Words the memory plan for the user: its summary, and its warnings.
import type { Tier } from '../../gpu-worker/weights/stage-stream.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import type { MemoryUse } from '../status.js';
import { formatBytes } from '../../support/units.js';
import type { HostMemory } from './host-memory.js';
import type { EngineOptions } from '../types.js';
import { workingSetLimit } from './budget.js';
import type { DeviceFacts } from './plan-input.js';
import type { MemoryPlan } from './plan.js';

export const INT8_NOTICE = 'the int8 spine is not weight-exact';

const describeUse = ({ use, bytes }: MemoryUse): string => `${use.replace('_', ' ')} ${formatBytes(bytes)}`;

function describePlaces(tiers: readonly Tier[]): string {
  const places = (['vram', 'ram', 'disk'] as const).flatMap((tier) => {
    const layers = tiers.filter((placed) => placed === tier).length;
    return layers === 0 ? [] : `${layers} ${tier === 'disk' ? 'streamed from disk' : `in ${tier.toUpperCase()}`}`;
  });
  return `layers: ${places.join(', ')}`;
}

/** `descriptions` has each device's, such as "NVIDIA H200". */
export function describePlan(
  plan: MemoryPlan,
  descriptions: string | readonly string[],
  spine: 'bf16' | 'int8',
): string[] {
  const kinds = [descriptions].flat();
  const format = spine === 'int8' ? 'int8 spine (not weight-exact)' : `${plan.packsSpine ? 'packed ' : ''}BF16 spine`;
  const paging = `; ${plan.residentSequences} of ${plan.parallel} sequences in VRAM, the rest paged`;
  return [
    `${kinds.join(' + ')}; ${format}, ${describePlaces(plan.tiers)}; context ${plan.context}${plan.pagesState ? paging : ''}`,
    ...plan.budgets.map(({ tier, total, uses, device }) => {
      const line = `${tier.toUpperCase()} budget ${formatBytes(total)}: ${uses.map(describeUse).join(', ')}`;
      if (!device) return line;
      const tiers = plan.devices[device.index].layers.map((layer) => plan.tiers[layer]);
      return `${device.name}, ${kinds.at(device.index) ?? kinds[0]}; ${describePlaces(tiers)}; ${line}`;
    }),
  ];
}

/** What a user should know of this plan before waiting on it. */
export function planWarnings(
  plan: MemoryPlan,
  options: EngineOptions,
  geometry: ExpertGeometry,
  host: HostMemory,
  device: DeviceFacts,
): string[] {
  const hasVram = plan.budgets.some(({ tier }) => tier === 'vram');
  const warnings: string[] = [];
  if (options.spine === 'int8') warnings.push(`${INT8_NOTICE}: answers can differ from those of the released weights`);
  else if (plan.int8WouldHelp) {
    warnings.push(
      `the BF16 spine does not fit where an int8 one would; --spine int8 is faster here, but ${INT8_NOTICE}`,
    );
  }
  if (hasVram && options.cacheGb === undefined && plan.vramCacheSlots(1) < (geometry.perToken * geometry.layers) / 4) {
    warnings.push(
      'the GPU has no room for a useful expert cache, so nearly every expert is uploaded each time it is used',
    );
  }
  if ((options.ramGb ?? 0) * 1e9 > host.available) {
    warnings.push(`--ram-gb is more than the ${formatBytes(host.available)} that is free, so the machine may swap`);
  }
  if ((options.ramGb ?? 0) * 1e9 > workingSetLimit(device)) {
    warnings.push(
      `--ram-gb is more than the ${formatBytes(workingSetLimit(device))} that the GPU can safely keep in use, so macOS ` +
        'may page it out; lower it, or raise that limit with "sudo sysctl iogpu.wired_limit_mb=…"',
    );
  }
  if (options.packSpine === 'on' && !plan.packsSpine) {
    const reason = options.spine === 'int8' ? 'only the BF16 spine can be packed' : 'it cannot be packed here';
    warnings.push(`--pack-spine on has no effect: ${reason}`);
  }
  return warnings;
}

export const unpinnedWarning = (bytes: number): string =>
  `the system would not pin ${formatBytes(bytes)} of RAM (WSL2 pins only about 1 GB), so uploads from it are staged ` +
  'through pinned memory, which is slower';
