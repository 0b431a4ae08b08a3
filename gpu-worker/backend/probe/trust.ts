// Decides whether a GPU may be used: it has passed its check with this build, or passes it now.
import { existsSync } from 'node:fs';
import { messageOf } from '../../../support/errors.js';
import type { BackendName } from '../backend.js';
import { openBackend } from '../device.js';
import { fingerprintOf, readPasses, rememberPass } from './passes.js';
import { probeBackend } from './probe.js';

/** The second is WSL's. */
export const hasNvidiaDriver = (): boolean => ['/dev/nvidiactl', '/dev/dxg'].some((device) => existsSync(device));

/** Opens the device in this process. */
function lookAt(name: BackendName, ordinal: number): { readonly device?: string; readonly fault?: string } {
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
    // With no driver to crash in, a child process would only slow every start.
    const { fault } = lookAt(name, ordinal);
    if (fault !== undefined) return fault;
  }
  const fingerprint = fingerprintOf(name, ordinal);
  const checked = readPasses().filter((pass) => pass.fingerprint === fingerprint);
  if (checked.length > 0) {
    // The card may have been hidden or swapped since.
    const { device, fault } = lookAt(name, ordinal);
    if (fault !== undefined || checked.some((pass) => pass.device === device)) return fault;
  }
  const outcome = await probeBackend({ name, ordinal, instructionSet: '' });
  if (outcome.verdict === 'absent') return outcome.reason;
  if (outcome.verdict !== 'passed') return `${name} failed its check (${outcome.reason}); see "deltafin doctor"`;
  await rememberPass({ backend: name, device: outcome.device.description, fingerprint });
  return undefined;
}
