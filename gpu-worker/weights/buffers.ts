// Weight buffers: a group of matrices laid out together, in host memory or in device memory.
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import type { TensorLocation } from '../../model/types.js';
import { roundUp, sum } from '../../support/units.js';
import { TENSOR_ALIGNMENT } from '../backend/arena.js';
import { ElementType, Stream, type Backend, type BufferHandle, type Tensor } from '../backend/backend.js';
import { byteLength, matrix } from '../backend/tensor.js';

/** The size of a buffer that holds the group, in host or device memory. */
export const weightBufferBytes = (group: readonly TensorLocation[]): number =>
  sum(group.map(({ bytes }) => RangeReader.spanBytes(bytes)));

/** Host memory that the drive writes and the device reads. */
export class HostWeightBuffer {
  private readonly memory: Uint8Array;
  private readonly buffer: BufferHandle;

  constructor(backend: Backend, bytes: number) {
    this.memory = allocateAligned(bytes);
    this.buffer = backend.wrap(this.memory);
  }

  /** Replaces the buffer's content with the group. No read is still running when this settles. */
  async read(reader: RangeReader, group: readonly TensorLocation[]): Promise<Tensor[]> {
    let end = 0;
    const reads = group.map(async ({ file, offset, bytes, dtype, shape }) => {
      const start = end;
      end += RangeReader.spanBytes(bytes);
      const lead = await reader.read(file, offset, bytes, this.memory.subarray(start, end));
      return matrix(this.buffer, start + lead, shape[0], shape[1], dtype === 'I8' ? ElementType.i8 : ElementType.bf16);
    });
    await Promise.allSettled(reads);
    return Promise.all(reads);
  }
}

/** Queues copies of `tensors` into `buffer` on the transfer stream. */
export function upload(backend: Backend, buffer: BufferHandle, tensors: readonly Tensor[]): Tensor[] {
  let end = 0;
  return tensors.map((tensor) => {
    const offset = end;
    end += roundUp(byteLength(tensor), TENSOR_ALIGNMENT);
    backend.copyBytes(Stream.transfer, buffer, offset, tensor.buffer, tensor.offset, byteLength(tensor));
    return { ...tensor, buffer, offset };
  });
}
