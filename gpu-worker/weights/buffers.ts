// Weight buffers: a group of matrices, packed or not, laid out together in host memory or in device memory.
import { ALIGNMENT } from '../../drive-workers/holder.js';
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { ioAddon } from '../../drive-workers/sources/io-addon.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { heldForm } from '../../model/spine-packing.js';
import type { TensorLocation } from '../../model/types.js';
import { sum } from '../../support/units.js';
import { ElementType, Stream, type Backend, type BufferHandle, type Tensor } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { matrix, packedMatrix, relocate, storedRange } from '../backend/tensor.js';

type Group = readonly TensorLocation[];

const spanOf = (location: TensorLocation): number => RangeReader.spanBytes(heldForm(location).bytes);

/** The size of a buffer that holds the group, in host or device memory. */
export const weightBufferBytes = (group: Group): number => sum(group.map(spanOf));

/** Where each matrix's span starts in such a buffer. */
export function spanOffsets(group: Group): number[] {
  let end = 0;
  return group.map(spanOf).map((bytes) => (end += bytes) - bytes);
}

export function tensorAt({ shape, dtype, packed }: TensorLocation, buffer: BufferHandle, offset: number): Tensor {
  const [rows, cols] = shape;
  if (packed) return packedMatrix(buffer, offset, packed.bytes, rows, cols);
  return matrix(buffer, offset, rows, cols, dtype === 'I8' ? ElementType.i8 : ElementType.bf16);
}

/** The place of one matrix in a host buffer. */
export interface HostPlace {
  /** The memory that a direct read of it may overwrite. */
  readonly span: Uint8Array;
  /** Of its first byte, in the buffer. As a direct read needs, it lies as far into a page as in its file. */
  readonly offset: number;
  readonly tensor: Tensor;
}

/** Host memory that the drives write and the device reads. */
export class HostWeightBuffer {
  readonly memory: Uint8Array;
  readonly handle: BufferHandle;

  constructor(
    private readonly backend: Backend,
    bytes: number,
  ) {
    this.memory = allocateAligned(bytes);
    this.handle = backend.wrap(this.memory);
  }

  places(group: Group): HostPlace[] {
    return spanOffsets(group).map((start, index) => {
      const location = group[index];
      const offset = start + (heldForm(location).offset % ALIGNMENT);
      const span = this.memory.subarray(start, start + spanOf(location));
      return { span, offset, tensor: tensorAt(location, this.handle, offset) };
    });
  }

  /** Gives the memory back to the system now, since the memory plan has promised it to something else. */
  free(): void {
    for (const stream of [Stream.transfer, Stream.compute]) drain(this.backend, stream);
    this.backend.free(this.handle);
    ioAddon().dropPages(this.memory);
  }
}

/** Queues a copy of `tensor` on the transfer stream, and returns the copy. */
export function upload(backend: Backend, tensor: Tensor, buffer: BufferHandle, offset: number): Tensor {
  const stored = storedRange(tensor);
  backend.copyBytes(Stream.transfer, buffer, offset, tensor.buffer, stored.offset, stored.bytes);
  return relocate(tensor, buffer, offset);
}
