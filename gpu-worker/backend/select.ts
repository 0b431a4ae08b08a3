// Turns the user's choice of device into a backend that is known to work on this machine.
import { UserError } from '../../support/errors.js';
import { isAddonBuilt, loadAddon } from '../../support/addons.js';
import type { BackendAddon, BackendName } from './backend.js';
import type { BackendChoice } from './device.js';
import { judgeGpu } from './probe/trust.js';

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

export const PLAIN_KERNELS =
  'Metal’s tuned kernels failed their check, so its plain ones are used: the same answers, with slower prompts';

export const cpuInstructionSets = (): string[] => (loadAddon('cpu') as BackendAddon).instructionSets();

export function chosenInstructionSet(): string {
  const wanted = process.env.DELTAFIN_CPU_ISA?.trim().toLowerCase() ?? '';
  if (wanted === '') return '';
  const available = cpuInstructionSets();
  if (available.includes(wanted)) return wanted;
  throw new UserError(`DELTAFIN_CPU_ISA is "${wanted}", but this machine runs only ${available.join(', ')}`);
}

/** `auto` falls back to the CPU and says why. A GPU that was asked for by name works or is an error. */
export async function selectBackend(request: BackendRequest): Promise<BackendChoice> {
  const { device = 'auto', threads = 0, onWarning } = request;
  const ordinal = Number(device.split(':')[1] ?? 0);
  const options = { threads, ordinal, instructionSet: chosenInstructionSet() };
  if (device === 'cpu') return { name: 'cpu', options };

  const name = device === 'auto' ? NATIVE_GPU : device === 'metal' ? 'metal' : 'cuda';
  const verdict = isAddonBuilt(name) ? await judgeGpu(name, ordinal) : { fault: NOT_BUILT[name] };
  if ('kernelSet' in verdict) {
    if (verdict.kernelSet !== '') onWarning(`${PLAIN_KERNELS}; see "deltafin doctor"`);
    return { name, options: name === 'metal' ? { ...options, instructionSet: verdict.kernelSet } : options };
  }
  const { fault } = verdict;
  if (device !== 'auto') throw new UserError(`cannot use --device ${device}: ${fault}`);
  onWarning(`running on the CPU: ${fault}`);
  return { name: 'cpu', options };
}
