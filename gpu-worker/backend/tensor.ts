// Views of device memory. None of these functions touches the device.
import { ElementType, type BufferHandle, type Tensor } from './backend.js';

/** A contiguous [rows, 1, cols] matrix. */
export function matrix(
  buffer: BufferHandle,
  offset: number,
  rows: number,
  cols: number,
  type: ElementType = ElementType.f32,
): Tensor {
  return { buffer, offset, type, rows, heads: 1, cols, rowStride: cols, headStride: cols, packing: undefined };
}

/** A BF16 matrix whose packed form is the `bytes` bytes at `offset`. */
export function packedMatrix(buffer: BufferHandle, offset: number, bytes: number, rows: number, cols: number): Tensor {
  return { ...matrix(buffer, 0, rows, cols, ElementType.bf16), packing: { offset, bytes, values: rows * cols } };
}

// Spelled out, since spreading an object takes several times as long and a decode step makes thousands of views.
function view(
  { buffer, offset, type, packing }: Tensor,
  skip: number,
  rows: number,
  heads: number,
  cols: number,
  rowStride: number,
  headStride: number,
): Tensor {
  return { buffer, offset: offset + skip * type, type, rows, heads, cols, rowStride, headStride, packing };
}

export function sliceRows(tensor: Tensor, first: number, rows: number): Tensor {
  const { heads, cols, rowStride, headStride } = tensor;
  return view(tensor, first * rowStride, rows, heads, cols, rowStride, headStride);
}

export function sliceHeads(tensor: Tensor, first: number, heads: number): Tensor {
  const { rows, cols, rowStride, headStride } = tensor;
  return view(tensor, first * headStride, rows, heads, cols, rowStride, headStride);
}

export function sliceCols(tensor: Tensor, first: number, cols: number): Tensor {
  const { rows, heads, rowStride, headStride } = tensor;
  return view(tensor, first, rows, heads, cols, rowStride, headStride);
}

/** [rows, 1, heads × size] as [rows, heads, size]. */
export function splitHeads(tensor: Tensor, heads: number): Tensor {
  const { rows, cols, rowStride } = tensor;
  return view(tensor, 0, rows, heads, cols / heads, rowStride, cols / heads);
}

/** [heads × size, 1, cols] as [size, heads, cols]: one weight matrix per head. */
export function perHeadWeights(tensor: Tensor, heads: number): Tensor {
  const { rows, cols, rowStride } = tensor;
  return view(tensor, 0, rows / heads, heads, cols, rowStride, (rows / heads) * rowStride);
}

/** One row, read `rows` times. */
export function repeatRow(tensor: Tensor, rows: number): Tensor {
  return view(tensor, 0, rows, tensor.heads, tensor.cols, 0, tensor.headStride);
}

/** The size of a contiguous tensor. */
export const byteLength = ({ rows, heads, cols, type }: Tensor): number => rows * heads * cols * type;

/** The bytes of its buffer that hold a contiguous tensor, packed or not. */
export function storedRange(tensor: Tensor): { readonly offset: number; readonly bytes: number } {
  const { offset, bytes } = tensor.packing ?? { offset: tensor.offset, bytes: byteLength(tensor) };
  return { offset, bytes };
}

/** The same tensor, once its stored range has been copied to `offset` in `buffer`. */
export function relocate(tensor: Tensor, buffer: BufferHandle, offset: number): Tensor {
  const { packing } = tensor;
  return packing ? { ...tensor, buffer, packing: { ...packing, offset } } : { ...tensor, buffer, offset };
}
