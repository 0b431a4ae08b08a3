// Decides whether a GPU may be used, and with which kernels: the fastest set that has passed its check with this build,
// or passes it now.
import { existsSync } from 'node:fs';
import { messageOf } from '../../../support/errors.js';
import type { BackendName } from '../backend.js';
import { reportOn } from '../device.js';
import { fingerprintOf, readPasses, rememberPass } from './passes.js';
import { gpuTargets, probeBackend, type ProbeTarget } from './probe.js';

/** Why the GPU must not be used, or its kernel set, which is empty for the fastest. */
export type GpuVerdict = { readonly fault: string } | { readonly kernelSet: string };

/** Under WSL2 the GPU's device file is /dev/dxg. */
export const hasNvidiaDriver = (): boolean => ['/dev/nvidiactl', '/dev/dxg'].some((device) => existsSync(device));

/** Opens the device in this process, and returns its description or why it did not open. */
function identifyDevice({ name, ...options }: ProbeTarget): { readonly device?: string; readonly fault?: string } {
  try {
    return { device: reportOn({ name, options: { threads: 0, ...options } }).description };
  } catch (error) {
    return { fault: messageOf(error).split('\n')[0] };
  }
}

/** The verdict of an earlier check, if one still holds. */
function recall(targets: readonly ProbeTarget[]): GpuVerdict | undefined {
  const passes = readPasses();
  for (const target of targets) {
    const fingerprint = fingerprintOf(target);
    const checked = passes.filter((pass) => pass.fingerprint === fingerprint);
    if (checked.length === 0) continue;
    // The card may have been hidden or swapped since.
    const { device, fault } = identifyDevice(target);
    if (fault !== undefined) return { fault };
    if (checked.some((pass) => pass.device === device)) return { kernelSet: target.instructionSet };
  }
  return undefined;
}

async function check(name: BackendName, targets: readonly ProbeTarget[]): Promise<GpuVerdict> {
  let reason = '';
  for (const target of targets) {
    const result = await probeBackend(target);
    if (result.verdict === 'passed') {
      await rememberPass({ backend: name, device: result.device.description, fingerprint: fingerprintOf(target) });
      return { kernelSet: target.instructionSet };
    }
    if (result.verdict === 'absent') return { fault: result.reason };
    reason = result.reason;
  }
  return { fault: `${name} failed its check (${reason}); see "deltafin doctor"` };
}

export async function judgeGpu(name: BackendName, ordinal: number): Promise<GpuVerdict> {
  const targets = gpuTargets(name, ordinal);
  if (name === 'cuda' && !hasNvidiaDriver()) {
    // Without a driver nothing can crash, so this process looks for a device itself and saves starting a child.
    const { fault } = identifyDevice(targets[0]);
    if (fault !== undefined) return { fault };
  }
  return recall(targets) ?? check(name, targets);
}
