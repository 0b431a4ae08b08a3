// Turns the user's choice of devices into backends that are known to work on this machine.
import { UserError } from '../../support/errors.js';
import { isAddonBuilt, loadAddon } from '../../support/addons.js';
import type { DeviceReport } from '../thread.js';
import type { BackendAddon, BackendOptions } from './backend.js';
import { deviceName, MAX_DEVICES, parseDevices, type DeviceChoice, type NamedDevice } from './device-names.js';
import { reportOn, type BackendChoice } from './device.js';
import { listGpus } from './gpus.js';
import { judgeGpu } from './probe/trust.js';

export interface BackendRequest {
  readonly device?: DeviceChoice;
  readonly threads?: number;
  readonly onWarning: (message: string) => void;
}

export interface DevicesRequest extends BackendRequest {
  /** Whether `another` would speed up the devices `taken` so far. Without it, `auto` takes one device. */
  readonly helps?: (taken: readonly DeviceReport[], another: DeviceReport) => boolean;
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

/** The GPU with kernels that have passed their check, or why it must not be used. */
async function checkedGpu({ name, ordinal }: NamedDevice, options: BackendOptions): Promise<BackendChoice | string> {
  if (name !== 'cpu' && !isAddonBuilt(name)) return NOT_BUILT[name];
  const verdict = await judgeGpu(name, ordinal);
  if ('fault' in verdict) return verdict.fault;
  return { name, options: { ...options, ordinal, ...(name === 'metal' && { instructionSet: verdict.kernelSet }) } };
}

async function checkNamed(
  devices: readonly NamedDevice[],
  options: BackendOptions,
  asked: string,
): Promise<BackendChoice[]> {
  const checked = new Map<number, BackendChoice>();
  const choices: BackendChoice[] = [];
  for (const device of devices) {
    const choice = checked.get(device.ordinal) ?? (await checkedGpu(device, options));
    if (typeof choice === 'string') {
      const which = devices.length > 1 ? `${deviceName(device)}: ` : '';
      throw new UserError(`cannot use --device ${asked}: ${which}${choice}`);
    }
    checked.set(device.ordinal, choice);
    choices.push(choice);
  }
  return choices;
}

function warnOfMixedKinds(choices: readonly BackendChoice[], onWarning: BackendRequest['onWarning']): void {
  const named = listGpus().filter((gpu) => choices.some(({ options }) => options.ordinal === gpu.ordinal));
  if (named.every(({ architecture }) => architecture === named[0].architecture)) return;
  const kinds = named.map(({ description }) => description).join(' and ');
  onWarning(`${kinds} differ in architecture, so the logits’ last bits may differ from one card’s`);
}

/** The first GPU, and each other that helps. Only cards of its kind are sure to give its bits. */
async function withHelpfulGpus(first: BackendChoice, { helps, onWarning }: DevicesRequest): Promise<BackendChoice[]> {
  const choices = [first];
  if (!helps || first.name !== 'cuda') return choices;
  const gpus = listGpus();
  const others = gpus.slice(1).filter((gpu) => gpu.description === gpus[0].description);
  if (others.length === 0) return choices;

  const taken = [reportOn(first)];
  for (const { ordinal, totalBytes } of others) {
    // Opening a card takes some of its memory, so one that would not help even if it were empty is left alone.
    if (choices.length === MAX_DEVICES || !helps(taken, { ...taken[0], freeBytes: totalBytes })) continue;
    const device = { name: first.name, ordinal };
    const choice = await checkedGpu(device, first.options);
    if (typeof choice === 'string') {
      onWarning(`running without ${deviceName(device)}: ${choice}`);
      continue;
    }
    const report = reportOn(choice);
    if (!helps(taken, report)) continue;
    choices.push(choice);
    taken.push(report);
  }
  return choices;
}

/**
 * One choice for each device to run on. `auto` falls back to the CPU and says why. A GPU that was asked for by name
 * works or is an error.
 */
export async function selectDevices(request: DevicesRequest): Promise<BackendChoice[]> {
  const { device = 'auto', threads = 0, onWarning } = request;
  const named = parseDevices(device);
  const options = { threads, ordinal: 0, instructionSet: chosenInstructionSet() };
  if (named[0]?.name === 'cpu') return named.map((_, ordinal) => ({ name: 'cpu', options: { ...options, ordinal } }));

  let choices: BackendChoice[];
  if (named.length > 0) {
    choices = await checkNamed(named, options, device);
    if (choices.length > 1) warnOfMixedKinds(choices, onWarning);
  } else {
    const first = await checkedGpu({ name: NATIVE_GPU, ordinal: 0 }, options);
    if (typeof first === 'string') {
      onWarning(`running on the CPU: ${first}`);
      return [{ name: 'cpu', options }];
    }
    choices = await withHelpfulGpus(first, request);
  }
  if (choices[0].name === 'metal' && choices[0].options.instructionSet !== '')
    onWarning(`${PLAIN_KERNELS}; see "deltafin doctor"`);
  return choices;
}

/** For work on one device: of a list, the first. */
export async function selectBackend({ device, threads, onWarning }: BackendRequest): Promise<BackendChoice> {
  return (await selectDevices({ device, threads, onWarning }))[0];
}
