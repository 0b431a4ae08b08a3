// The row-int8 spine, in upstream's layout: which tensors it covers and where their files lie. It is not weight-exact.
import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { quantizeRows } from './quantize.js';
import { DTYPE_BYTES } from './safetensors.js';
import { isQuantized, TEXT_PREFIX } from './spine-tensors.js';
import type { Checkpoint, Spine, TensorLocation } from './types.js';

const INT8_FOLDER = 'k3-resident-int8';

export type Int8Tensor = TensorLocation & { readonly scales: TensorLocation };

export { isQuantized };

/** Beside the checkpoint, then under `fallbackFolder`, which serves any number of read-only checkpoints. */
export function int8Folders({ root, identity }: Checkpoint, fallbackFolder: string): [string, string] {
  return [join(root, INT8_FOLDER), join(fallbackFolder, INT8_FOLDER, identity)];
}

export function int8Location(folder: string, name: string, { shape }: TensorLocation): Int8Tensor {
  const [rows, cols] = shape;
  const stem = join(folder, 'tensors', TEXT_PREFIX + name);
  return {
    file: `${stem}.i8`,
    offset: 0,
    bytes: rows * cols,
    dtype: 'I8',
    shape,
    scales: { file: `${stem}.sc`, offset: 0, bytes: rows * DTYPE_BYTES.F16, dtype: 'F16', shape: [rows] },
  };
}

function firstRow({ file, offset, bytes, shape }: TensorLocation): ArrayBuffer {
  const row = new Uint8Array(bytes / shape[0]);
  const descriptor = openSync(file, 'r');
  try {
    readSync(descriptor, row, 0, row.length, offset);
    return row.buffer;
  } finally {
    closeSync(descriptor);
  }
}

/** A file gets its name only once it is whole. Its first row shows whether it was made from other weights. */
export function isConverted(tensor: Int8Tensor, source: TensorLocation): boolean {
  const isWhole = ({ file, bytes }: TensorLocation): boolean =>
    statSync(file, { throwIfNoEntry: false })?.size === bytes;
  if (!isWhole(tensor) || !isWhole(tensor.scales)) return false;
  const { values } = quantizeRows(new Uint16Array(firstRow(source)), source.shape[1]);
  const stored = new Int8Array(firstRow(tensor));
  // Another converter may round a tie the other way.
  return values.every((value, at) => Math.abs(value - stored[at]) <= 1);
}

function spineIn(folder: string, original: Spine): Spine | undefined {
  const spine = new Map(original);
  for (const [name, source] of original) {
    if (!isQuantized(name, source)) continue;
    const tensor = int8Location(folder, name, source);
    if (!isConverted(tensor, source)) return undefined;
    spine.set(name, tensor);
  }
  return spine;
}

/** Undefined until `convert-spine-int8`, ours or upstream's, has finished. `fallbackFolder` is deltafin's home. */
export function openInt8Spine(checkpoint: Checkpoint, fallbackFolder: string): Spine | undefined {
  const [beside, fallback] = int8Folders(checkpoint, fallbackFolder);
  return spineIn(beside, checkpoint.spine) ?? spineIn(fallback, checkpoint.spine);
}
