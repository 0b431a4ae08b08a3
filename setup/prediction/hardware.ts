// What a prediction needs to know of a machine: measured on this one, or assumed from the sizes that the user gives.
import { availableParallelism } from 'node:os';
import { hostMemory } from '../../coordinator/memory/host-memory.js';
import type { Backend, BackendName } from '../../gpu-worker/backend/backend.js';
import { parseDevices, type DeviceChoice } from '../../gpu-worker/backend/device-names.js';
import { openBackend, type BackendChoice } from '../../gpu-worker/backend/device.js';
import { selectDevices } from '../../gpu-worker/backend/select.js';
import { UserError } from '../../support/errors.js';
import { measureMemoryRate, measureUploadRate } from './rates.js';

export interface Gpu {
  readonly vramBytes: number;
  readonly uploadRate: number;
  /** Which link it has, from 0. A card that is named twice has one link for both. */
  readonly link: number;
}

/** Sizes are bytes, and rates bytes a second. */
export interface Hardware {
  readonly kind: BackendName;
  readonly ramBytes: number;
  /** Of the first discrete GPU, or 0 without one. */
  readonly vramBytes: number;
  readonly memoryRate: number;
  /** From RAM to the first discrete GPU, or else Infinity. */
  readonly uploadRate: number;
  /** Further GPUs, which compute as fast as the first. Only those that help are used, unless `usesEveryGpu`. */
  readonly moreGpus?: readonly Gpu[];
  readonly usesEveryGpu?: boolean;
  /** Floating-point operations a second in a prompt's products. */
  readonly flops: number;
  /** Whether the two rates were measured, not assumed. */
  readonly isMeasured: boolean;
}

export interface GivenSizes {
  readonly ramGb?: number;
  /** Of each GPU. */
  readonly vramGb?: number;
  /** This many GPUs like the first. */
  readonly gpus?: number;
  readonly device?: DeviceChoice;
}

/** A recent card in a PCIe 5 slot. */
export const ASSUMED_GPU = {
  kind: 'cuda',
  memoryRate: 1.5e12,
  uploadRate: 50e9,
  flops: 50e12,
  isMeasured: false,
} as const;

const FLOPS_PER_CORE = 35e9;
/** Not measured: Metal has not run on Apple hardware. */
const METAL_FLOPS = 3e12;

/** The first GPU and the others. Without a discrete one, that is the device itself. */
export function gpusOf({ vramBytes, uploadRate, moreGpus = [] }: Hardware): Gpu[] {
  return [{ vramBytes, uploadRate, link: 0 }, ...moreGpus];
}

/** Adds a GPU like the first, with a link of its own. */
export function withAnotherGpu(hardware: Hardware): Hardware {
  const [first, ...more] = gpusOf(hardware);
  return { ...hardware, moreGpus: [...more, { ...first, link: more.length + 1 }] };
}

function measure<Result>(choice: BackendChoice, what: (backend: Backend) => Result): Result {
  const backend = openBackend(choice);
  try {
    return what(backend);
  } finally {
    backend.close();
  }
}

function measureGpus(choices: readonly BackendChoice[], vramGb: number | undefined): Gpu[] {
  const ordinals = choices.map(({ options }) => options.ordinal);
  return choices.map((choice, index) =>
    measure(choice, (backend) => {
      const sharers = ordinals.filter((ordinal) => ordinal === ordinals[index]).length;
      const ownBytes = backend.info().sharesHostMemory ? 0 : backend.memory().free / sharers;
      const vramBytes = vramGb === undefined ? ownBytes : vramGb * 1e9;
      return { vramBytes, uploadRate: measureUploadRate(backend), link: ordinals.indexOf(ordinals[index]) };
    }),
  );
}

/** With `vramGb` 0 the machine has no discrete GPU. Sizes that are given describe one GPU, unless more are asked for. */
export async function describeHardware({
  ramGb,
  vramGb,
  gpus,
  device: wanted = 'auto',
}: GivenSizes): Promise<Hardware> {
  const ramBytes = ramGb === undefined ? hostMemory().available : ramGb * 1e9;
  const device = vramGb === 0 && process.platform !== 'darwin' ? 'cpu' : wanted;
  const helps = vramGb === undefined && gpus === undefined ? (): boolean => true : undefined;
  const choices = await selectDevices({ device, helps, onWarning: () => undefined });
  const kind = choices[0].name;
  const usesEveryGpu = parseDevices(device).length > 1;

  let hardware: Hardware;
  if (vramGb && kind !== 'cuda') hardware = { ...ASSUMED_GPU, ramBytes, vramBytes: vramGb * 1e9, usesEveryGpu };
  else {
    const [{ vramBytes, uploadRate }, ...moreGpus] = measureGpus(kind === 'cuda' ? choices : [choices[0]], vramGb);
    const memoryRate = measure(choices[0], measureMemoryRate);
    const flops = { cuda: ASSUMED_GPU.flops, metal: METAL_FLOPS, cpu: FLOPS_PER_CORE * availableParallelism() }[kind];
    hardware = { kind, ramBytes, vramBytes, memoryRate, uploadRate, moreGpus, usesEveryGpu, flops, isMeasured: true };
  }
  if (hardware.kind !== 'cuda') {
    if (gpus !== undefined && gpus > 1) throw new UserError('--gpus needs the memory of each; give --vram-gb above 0');
    return hardware;
  }
  while (gpusOf(hardware).length < (gpus ?? choices.length)) hardware = withAnotherGpu(hardware);
  return hardware;
}
