// Runs the longest operations of a real prompt once each. macOS ends GPU work that runs too long at a stretch, so on a
// Mac this shows whether the backend cuts its work finely enough.
import { ElementType, type Backend, type Tensor } from '../../gpu-worker/backend/backend.js';
import { drain } from '../../gpu-worker/backend/device.js';
import { byteLength, sliceCols, sliceRows } from '../../gpu-worker/backend/tensor.js';
import { messageOf } from '../../support/errors.js';
import type { KernelData } from '../kernels/data.js';

export interface LongLaunch {
  readonly name: string;
  /** `run` computes the rows from `first` on, of `out.rows` in all, into `target`. */
  prepare(backend: Backend, data: KernelData): { out: Tensor; run: (target: Tensor, first: number) => void };
}

export interface LongLaunchResult {
  readonly name: string;
  readonly seconds?: number;
  readonly failure?: string;
}

export function longProduct(rows: number, outputs: number, cols: number): LongLaunch {
  return {
    name: `bf16 ${outputs}×${cols}, ${rows} rows`,
    prepare(backend, data) {
      const x = data.inputs.tensor(rows, 1, cols);
      const weights = data.inputs.tensor(outputs, 1, cols, ElementType.bf16);
      return {
        out: data.outputs.tensor(rows, 1, outputs),
        run: (target, first) => backend.matmul(target, sliceRows(x, first, target.rows), weights, null, false),
      };
    },
  };
}

export function longAttention(rows: number, heads: number, positions: number): LongLaunch {
  return {
    name: `attend ${positions} keys, ${rows} rows`,
    prepare(backend, data) {
      const [q, keys] = [data.inputs.tensor(rows, heads, 576), data.inputs.tensor(positions, 1, 576)];
      const values = sliceCols(keys, 0, 512);
      return {
        out: data.outputs.tensor(rows, heads, 512),
        run: (target, first) => backend.attend(target, sliceRows(q, first, target.rows), keys, values, 0.07, true),
      };
    },
  };
}

/** At K3's shapes. They are 1.4 and 0.9 TFLOP, where 0.07 TFLOP in one piece has been enough to be ended. */
export const LONG_LAUNCHES = [longProduct(8192, 12288, 7168), longAttention(32, 96, 131_072)];

function bytesOf(backend: Backend, tensor: Tensor): Buffer {
  const bytes = Buffer.alloc(byteLength(tensor));
  backend.read(tensor.buffer, tensor.offset, bytes);
  return bytes;
}

/** It passes if the device reports no error, and the last row has the bits that it has when computed alone. */
export function checkLongLaunch(backend: Backend, data: KernelData, launch: LongLaunch): LongLaunchResult {
  const { name } = launch;
  try {
    const { out, run } = launch.prepare(backend, data);
    const lastRow = sliceRows(out, out.rows - 1, 1);
    backend.fill(out, 0);
    drain(backend);
    const start = performance.now();
    run(out, 0);
    drain(backend);
    const seconds = (performance.now() - start) / 1000;

    const together = bytesOf(backend, lastRow);
    backend.fill(lastRow, 1);
    run(lastRow, out.rows - 1);
    if (together.equals(bytesOf(backend, lastRow))) return { name, seconds };
    return { name, seconds, failure: 'the last row differs from the same row computed alone' };
  } catch (error) {
    return { name, failure: messageOf(error) };
  }
}
