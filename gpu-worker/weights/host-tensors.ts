// Reads small tensors, and single rows of large ones, into the worker's own memory.
import { closeSync, openSync, readSync } from 'node:fs';
import { UserError } from '../../support/errors.js';
import type { TensorLocation } from '../../model/types.js';

function readPieces(file: string, offsets: readonly number[], pieceBytes: number): ArrayBuffer {
  const bytes = new Uint8Array(offsets.length * pieceBytes);
  const descriptor = openSync(file, 'r');
  try {
    for (const [index, offset] of offsets.entries()) {
      if (readSync(descriptor, bytes, index * pieceBytes, pieceBytes, offset) < pieceBytes) {
        throw new UserError(`${file} has been cut short since it was opened`);
      }
    }
  } finally {
    closeSync(descriptor);
  }
  return bytes.buffer;
}

function halfToFloat(half: number): number {
  const exponent = (half >> 10) & 31;
  const fraction = half & 1023;
  const normal = exponent === 31 ? NaN : (1024 + fraction) * 2 ** (exponent - 25);
  return (half & 0x8000 ? -1 : 1) * (exponent === 0 ? fraction * 2 ** -24 : normal);
}

function widen(stored: ArrayBuffer, dtype: TensorLocation['dtype']): Float32Array {
  if (dtype === 'F32') return new Float32Array(stored);
  const halves = new Uint16Array(stored);
  const floats = new Float32Array(halves.length);
  const words = new Uint32Array(floats.buffer);
  if (dtype === 'F16') for (let i = 0; i < halves.length; i++) floats[i] = halfToFloat(halves[i]);
  else for (let i = 0; i < halves.length; i++) words[i] = halves[i] << 16;
  return floats;
}

export const readStored = ({ file, offset, bytes }: TensorLocation): ArrayBuffer => readPieces(file, [offset], bytes);

export const readFloats = (tensor: TensorLocation): Float32Array => widen(readStored(tensor), tensor.dtype);

/** Rows of a lookup table, one after another. */
export function readRows({ file, offset, bytes, shape, dtype }: TensorLocation, rows: readonly number[]): Float32Array {
  const rowBytes = bytes / shape[0];
  const offsets = rows.map((row) => offset + row * rowBytes);
  return widen(readPieces(file, offsets, rowBytes), dtype);
}
