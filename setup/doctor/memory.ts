// Checks the machine's memory, and what the memory plan makes of it for a model.
import { deviceName } from '../../gpu-worker/backend/device-names.js';
import type { DeviceReport } from '../../gpu-worker/thread.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { Checkpoint } from '../../model/types.js';
import { formatBytes } from '../../support/units.js';
import type { HostMemory } from '../../coordinator/memory/host-memory.js';
import { describePlan } from '../../coordinator/memory/describe.js';
import { helpfulDevices } from '../../coordinator/memory/device-choice.js';
import { NO_DRAFTS, planMemory, type PlanInput } from '../../coordinator/memory/plan.js';
import type { SoundDevice } from './backends.js';
import { findingFrom, type Finding } from './finding.js';

const check = 'memory';

/** A device, with its name in `--device`. */
export type Card = DeviceReport & { readonly card?: string };

function describeGpuMemory({ target, device }: SoundDevice, hasOthers: boolean): string {
  const [free, total] = [device.freeBytes, device.totalBytes].map(formatBytes);
  const name = hasOthers || target.ordinal > 0 ? `${deviceName(target)}: ${device.description}` : device.description;
  return device.sharesHostMemory
    ? `${name} can use ${total} of that RAM, its recommended working set (see iogpu.wired_limit_mb in docs/platforms.md)`
    : `${name} can use ${free} of its ${total}`;
}

export function checkMemory(host: HostMemory, gpus: readonly SoundDevice[]): Finding[] {
  const limit = host.limitedByCgroup ? ' under the container’s limit' : '';
  const messages = [
    `${formatBytes(host.available)} of ${formatBytes(host.total)} of RAM is free${limit}`,
    ...gpus.filter(({ device }) => device.totalBytes > 0).map((gpu) => describeGpuMemory(gpu, gpus.length > 1)),
  ];
  return messages.map((message) => ({ check, status: 'ok', message }));
}

/** Plans for the first of `cards`, and for each other that helps. */
export function checkFit({ config, spine }: Checkpoint, host: HostMemory, cards: readonly Card[]): Finding {
  try {
    const slotBytes = expertGeometry(config).expertBytes;
    const inputFor = ([device, ...moreDevices]: readonly Card[]): PlanInput => ({
      ...{ config, spine, device, moreDevices, host, slotBytes },
      ...{ drafts: NO_DRAFTS, options: {} },
    });
    const taken = helpfulDevices(inputFor(cards)).map((index) => cards[index]);
    const plan = planMemory(inputFor(taken));
    const unused = cards.filter((card) => !taken.includes(card));
    const details = [
      ...describePlan(
        plan,
        taken.map(({ description }) => description),
        'bf16',
      ),
      ...unused.map(({ card }) => `--device auto leaves out ${card ?? ''}, which would not make this model faster`),
    ];
    const streamed = plan.tiers.filter((tier) => tier === 'disk').length;
    if (streamed === 0) return { check, status: 'ok', message: 'the whole spine fits in memory', details };
    const message = `${streamed} of the spine’s ${plan.tiers.length} layers would be read from disk for every token`;
    const fix = 'free or add memory; --spine int8 halves the spine, but is not weight-exact';
    return { check, status: 'warning', message, fix, details };
  } catch (error) {
    return findingFrom(check, 'error', error, 'free or add memory');
  }
}
