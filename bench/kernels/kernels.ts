// Times a backend's kernels at K3's shapes, beside its memory bandwidth measured in the same run.
import { Stream, type Backend } from '../../gpu-worker/backend/backend.js';
import { UserError } from '../../support/errors.js';
import { DECODE_CASES, LONG_CASES, type KernelCase } from './cases.js';
import { createKernelData, type KernelData } from './data.js';
import { timeCalls } from './timing.js';
import type { Spread } from '../harness/spread.js';

export interface KernelTiming {
  readonly name: string;
  /** For one call among many queued together, by the host's clock. */
  readonly seconds: Spread;
  readonly bytes_per_second?: number;
  readonly flops_per_second?: number;
}

export interface KernelReport {
  readonly device: string;
  /** Of a large copy, counting bytes read and bytes written. */
  readonly memory_bytes_per_second: number;
  readonly kernels: readonly KernelTiming[];
}

export interface KernelBenchOptions {
  /** Adds prefill and long-context shapes, which take a CPU many minutes. Default: on a GPU. */
  readonly long?: boolean;
  /** Keeps the kernels whose name contains this. */
  readonly only?: string;
}

const DECODE_POOL_BYTES = 1.25 * 2 ** 30;
const LONG_POOL_BYTES = 2 * 2 ** 30;

export function timeKernel(backend: Backend, data: KernelData, kernel: KernelCase): KernelTiming {
  const seconds = timeCalls(backend, () => kernel.prepare(backend, data));
  return {
    name: kernel.name,
    seconds,
    bytes_per_second: kernel.bytes && kernel.bytes / seconds.median,
    flops_per_second: kernel.flops && kernel.flops / seconds.median,
  };
}

export function copyBandwidth(backend: Backend, { inputs, outputs }: KernelData): number {
  const copy = () => backend.copyBytes(Stream.compute, outputs.buffer, 0, inputs.buffer, 0, inputs.bytes);
  return (2 * inputs.bytes) / timeCalls(backend, () => copy).median;
}

export function benchKernels(backend: Backend, options: KernelBenchOptions = {}): KernelReport {
  const { long = backend.memory().total > 0, only = '' } = options;
  const cases = [...DECODE_CASES, ...(long ? LONG_CASES : [])].filter(
    ({ name, needs }) => name.toLowerCase().includes(only.toLowerCase()) && (!needs || backend.info()[needs]),
  );
  if (cases.length === 0) throw new UserError(`no kernel's name contains "${only}"`);
  const data = createKernelData(backend, long ? LONG_POOL_BYTES : DECODE_POOL_BYTES);
  try {
    return {
      device: backend.info().description,
      memory_bytes_per_second: copyBandwidth(backend, data),
      kernels: cases.map((kernel) => timeKernel(backend, data, kernel)),
    };
  } finally {
    data.free();
  }
}
