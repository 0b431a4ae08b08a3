// What a prediction needs to know of a machine: measured on this one, or assumed from the sizes that the user gives.
import { availableParallelism } from 'node:os';
import { hostMemory } from '../../coordinator/memory/host-memory.js';
import { openBackend } from '../../gpu-worker/backend/device.js';
import type { BackendName } from '../../gpu-worker/backend/backend.js';
import { selectBackend, type BackendRequest } from '../../gpu-worker/backend/select.js';
import { measureMemoryRate, measureUploadRate } from './rates.js';

/** Sizes are bytes, and rates bytes a second. */
export interface Hardware {
  readonly kind: BackendName;
  readonly ramBytes: number;
  /** 0 without a discrete GPU. */
  readonly vramBytes: number;
  readonly memoryRate: number;
  /** From RAM to a discrete GPU, or else Infinity. */
  readonly uploadRate: number;
  /** Floating-point operations a second in a prompt's products. */
  readonly flops: number;
  /** Whether the two rates were measured, not assumed. */
  readonly isMeasured: boolean;
}

export interface GivenSizes {
  readonly ramGb?: number;
  readonly vramGb?: number;
  readonly device?: BackendRequest['device'];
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

/** With `vramGb` 0 the machine has no discrete GPU. */
export async function describeHardware({ ramGb, vramGb, device: wanted = 'auto' }: GivenSizes): Promise<Hardware> {
  const ramBytes = ramGb === undefined ? hostMemory().available : ramGb * 1e9;
  const device = vramGb === 0 && process.platform !== 'darwin' ? 'cpu' : wanted;
  const choice = await selectBackend({ device, onWarning: () => undefined });
  const kind = choice.name;
  if (vramGb && kind !== 'cuda') return { ...ASSUMED_GPU, ramBytes, vramBytes: vramGb * 1e9 };

  const backend = openBackend(choice);
  try {
    const ownBytes = backend.info().sharesHostMemory ? 0 : backend.memory().free;
    return {
      kind,
      ramBytes,
      vramBytes: vramGb === undefined ? ownBytes : vramGb * 1e9,
      memoryRate: measureMemoryRate(backend),
      uploadRate: measureUploadRate(backend),
      flops: { cuda: ASSUMED_GPU.flops, metal: METAL_FLOPS, cpu: FLOPS_PER_CORE * availableParallelism() }[kind],
      isMeasured: true,
    };
  } finally {
    backend.close();
  }
}
