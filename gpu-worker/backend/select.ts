// Turns the user's choice of device into a backend that is known to work on this machine.
import { UserError } from '../../support/errors.js';
import { isAddonBuilt, loadAddon } from '../../support/addons.js';
import type { BackendAddon, BackendName } from './backend.js';
import type { BackendChoice } from './device.js';
import { gpuFault } from './probe/trust.js';

export interface BackendRequest {
  readonly device?: 'auto' | BackendName | `cuda:${number}`;
  readonly threads?: number;
  readonly onWarning: (message: string) => void;
}

/** The only kind of GPU that this system can have. */
export const NATIVE_GPU = process.platform === 'darwin' ? 'metal' : 'cuda';

export const NOT_BUILT = {
  cuda: 'the CUDA backend is not built (it needs Linux and nvcc)',
  metal: 'the Metal backend is not built (it needs Apple silicon and the Command Line Tools)',
};

export const cpuInstructionSets = (): string[] => (loadAddon('cpu') as BackendAddon).instructionSets();

export function chosenInstructionSet(): string {
  const wanted = process.env.DELTAFIN_CPU_ISA?.trim().toLowerCase() ?? '';
  if (wanted === '') return '';
  const available = cpuInstructionSets();
  if (available.includes(wanted)) return wanted;
  throw new UserError(`DELTAFIN_CPU_ISA is "${wanted}", but this machine runs only ${available.join(', ')}`);
}

async function whyUnusable(name: 'cuda' | 'metal', ordinal: number): Promise<string | undefined> {
  return isAddonBuilt(name) ? gpuFault(name, ordinal) : NOT_BUILT[name];
}

/** `auto` falls back to the CPU and says why. A GPU that was asked for by name works or is an error. */
export async function selectBackend(request: BackendRequest): Promise<BackendChoice> {
  const { device = 'auto', threads = 0, onWarning } = request;
  const ordinal = Number(device.split(':')[1] ?? 0);
  const options = { threads, ordinal, instructionSet: chosenInstructionSet() };
  if (device === 'cpu') return { name: 'cpu', options };

  const name = device === 'auto' ? NATIVE_GPU : device === 'metal' ? 'metal' : 'cuda';
  const fault = await whyUnusable(name, ordinal);
  if (fault === undefined) return { name, options };
  if (device !== 'auto') throw new UserError(`cannot use --device ${device}: ${fault}`);
  onWarning(`running on the CPU: ${fault}`);
  return { name: 'cpu', options };
}
