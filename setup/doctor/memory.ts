// Checks the machine's memory, and what the memory plan makes of it for a model.
import type { ProbedDevice } from '../../gpu-worker/backend/probe/probe.js';
import type { DeviceReport } from '../../gpu-worker/thread.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { Checkpoint } from '../../model/types.js';
import { formatBytes } from '../../support/units.js';
import type { HostMemory } from '../../coordinator/memory/host-memory.js';
import { describePlan } from '../../coordinator/memory/describe.js';
import { NO_DRAFTS, planMemory } from '../../coordinator/memory/plan.js';
import { findingFrom, type Finding } from './finding.js';

const check = 'memory';

export function checkMemory(host: HostMemory, device: ProbedDevice | undefined): Finding[] {
  const limit = host.limitedByCgroup ? ' under the container’s limit' : '';
  const messages = [`${formatBytes(host.available)} of ${formatBytes(host.total)} of RAM is free${limit}`];
  if (device && device.totalBytes > 0) {
    const [free, total] = [device.freeBytes, device.totalBytes].map(formatBytes);
    messages.push(
      device.sharesHostMemory
        ? `${device.description} can use ${total} of that RAM, its recommended working set (see iogpu.wired_limit_mb in docs/platforms.md)`
        : `${device.description} can use ${free} of its ${total}`,
    );
  }
  return messages.map((message) => ({ check, status: 'ok', message }));
}

export function checkFit({ config, spine }: Checkpoint, host: HostMemory, device: DeviceReport): Finding {
  try {
    const slotBytes = expertGeometry(config).expertBytes;
    const plan = planMemory({ config, spine, device, host, slotBytes, drafts: NO_DRAFTS, options: {} });
    const details = describePlan(plan, device.description, 'bf16');
    const streamed = plan.tiers.filter((tier) => tier === 'disk').length;
    if (streamed === 0) return { check, status: 'ok', message: 'the whole spine fits in memory', details };
    const message = `${streamed} of the spine’s ${plan.tiers.length} layers would be read from disk for every token`;
    const fix = 'free or add memory; --spine int8 halves the spine, but is not weight-exact';
    return { check, status: 'warning', message, fix, details };
  } catch (error) {
    return findingFrom(check, 'error', error, 'free or add memory');
  }
}
