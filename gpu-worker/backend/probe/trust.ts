// Decides whether a GPU may be used: it has passed its check with this build, or passes it now.
import { existsSync } from 'node:fs';
import { messageOf } from '../../../support/errors.js';
import type { BackendName } from '../backend.js';
import { openBackend } from '../device.js';
import { fingerprintOf, readPasses, rememberPass } from './passes.js';
import { probeBackend } from './probe.js';

/** Under WSL2 the GPU's device file is /dev/dxg. */
export const hasNvidiaDriver = (): boolean => ['/dev/nvidiactl', '/dev/dxg'].some((device) => existsSync(device));

/** Opens the device in this process, and returns its description or why it did not open. */
function identifyDevice(name: BackendName, ordinal: number): { readonly device?: string; readonly fault?: string } {
  try {
    const backend = openBackend({ name, options: { threads: 0, ordinal, instructionSet: '' } });
    const device = backend.info().description;
    backend.close();
    return { device };
  } catch (error) {
    return { fault: messageOf(error).split('\n')[0] };
  }
}

/** Why the GPU must not be used, or undefined if it may. */
export async function gpuFault(name: BackendName, ordinal: number): Promise<string | undefined> {
  if (name === 'cuda' && !hasNvidiaDriver()) {
    // Without a driver nothing can crash, so this process looks for a device itself and saves starting a child.
    const { fault } = identifyDevice(name, ordinal);
    if (fault !== undefined) return fault;
  }
  const fingerprint = fingerprintOf(name, ordinal);
  const checked = readPasses().filter((pass) => pass.fingerprint === fingerprint);
  if (checked.length > 0) {
    // The card may have been hidden or swapped since.
    const { device, fault } = identifyDevice(name, ordinal);
    if (fault !== undefined || checked.some((pass) => pass.device === device)) return fault;
  }
  const result = await probeBackend({ name, ordinal, instructionSet: '' });
  if (result.verdict === 'absent') return result.reason;
  if (result.verdict !== 'passed') return `${name} failed its check (${result.reason}); see "deltafin doctor"`;
  await rememberPass({ backend: name, device: result.device.description, fingerprint });
  return undefined;
}
