// Loads the weights that stay in memory until the device is closed.
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import type { TensorLocation } from '../../model/types.js';
import { roundUp } from '../../support/units.js';
import { Arena, TENSOR_ALIGNMENT } from '../backend/arena.js';
import { Stream, type Backend, type Tensor } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { byteLength, matrix } from '../backend/tensor.js';
import { readFloats } from './host-tensors.js';
import { HostWeightBuffer, weightBufferBytes } from './buffers.js';

/** A weight matrix as `matmul` takes it. Only an int8 matrix has scales. */
export interface Matrix {
  readonly weights: Tensor;
  readonly scales: Tensor | null;
}

const VECTOR_ARENA_BYTES = 4 << 20;
export const STAGING_BYTES = 128 << 20;

export class WeightLoader {
  private vectors: Arena | undefined;
  private vectorRoom = 0;
  private staging: HostWeightBuffer | undefined;

  constructor(
    private readonly backend: Backend,
    private readonly reader: RangeReader,
    private readonly onLoaded: (bytes: number) => void = () => undefined,
  ) {}

  /** A float32 [1, 1, length] tensor. */
  vector(values: Float32Array): Tensor {
    const bytes = roundUp(values.byteLength, TENSOR_ALIGNMENT);
    if (!this.vectors || bytes > this.vectorRoom) {
      this.vectors = new Arena(this.backend, Math.max(bytes, VECTOR_ARENA_BYTES));
      this.vectorRoom = this.vectors.bytes;
    }
    this.vectorRoom -= bytes;
    const tensor = this.vectors.take(1, values.length);
    this.backend.write(tensor.buffer, tensor.offset, values);
    return tensor;
  }

  /** An int8 matrix's row scales, shaped for `matmul`. */
  scales({ scales }: TensorLocation): Tensor | null {
    if (!scales) return null;
    const { buffer, offset, cols } = this.vector(readFloats(scales));
    return matrix(buffer, offset, cols, 1);
  }

  /** Reads matrices into host memory. A device with memory of its own must upload them before each use. */
  async inHostMemory(group: readonly TensorLocation[]): Promise<Tensor[]> {
    const tensors = await new HostWeightBuffer(this.backend, weightBufferBytes(group)).read(this.reader, group);
    for (const { bytes } of group) this.onLoaded(bytes);
    return tensors;
  }

  /** Reads matrices into memory that the device's operations can use. */
  async onDevice(group: readonly TensorLocation[]): Promise<Tensor[]> {
    if (this.backend.info().sharesHostMemory) return this.inHostMemory(group);
    const buffer = this.backend.allocate(weightBufferBytes(group));
    const tensors: Tensor[] = [];
    let offset = 0;
    for (const location of group) {
      tensors.push(await this.stage(location, buffer, offset));
      offset += roundUp(location.bytes, TENSOR_ALIGNMENT);
    }
    return tensors;
  }

  /** Uploads in parts, so that a matrix of gigabytes needs no host copy of that size. */
  private async stage(location: TensorLocation, buffer: number, offset: number): Promise<Tensor> {
    const [rows, cols] = location.shape;
    const rowBytes = location.bytes / rows;
    const partRows = Math.floor(STAGING_BYTES / rowBytes);
    for (let row = 0; ; row += partRows) {
      const count = Math.min(partRows, rows - row);
      const part = {
        ...location,
        offset: location.offset + row * rowBytes,
        bytes: count * rowBytes,
        shape: [count, cols],
      };
      this.staging ??= new HostWeightBuffer(this.backend, RangeReader.spanBytes(STAGING_BYTES));
      const [staged] = await this.staging.read(this.reader, [part]);
      const target = offset + row * rowBytes;
      this.backend.copyBytes(Stream.transfer, buffer, target, staged.buffer, staged.offset, byteLength(staged));
      drain(this.backend, Stream.transfer);
      this.onLoaded(part.bytes);
      if (row + count === rows) return { ...staged, buffer, offset, rows };
    }
  }
}
