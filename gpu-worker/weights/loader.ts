// Loads resident weights: those that stay in memory from one pass to the next.
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { heldForm } from '../../model/spine-packing.js';
import type { TensorLocation } from '../../model/types.js';
import { roundUp } from '../../support/units.js';
import { Arena, TENSOR_ALIGNMENT } from '../backend/arena.js';
import { Stream, type Backend, type BufferHandle, type Tensor } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { matrix } from '../backend/tensor.js';
import { readFloats } from './host-tensors.js';
import { HostWeightBuffer, spanOffsets, tensorAt, weightBufferBytes } from './buffers.js';
import { withScratch } from './matrix-packer.js';
import type { MatrixReader } from './matrix-reader.js';

/** A weight matrix as `matmul` takes it. Only an int8 matrix has scales. */
export interface Matrix {
  readonly weights: Tensor;
  readonly scales: Tensor | null;
}

export interface LoadedGroup {
  readonly tensors: readonly Tensor[];
  free(): void;
}

const VECTOR_ARENA_BYTES = 4 << 20;
const STAGING_BYTES = 64 << 20;

/** Cuts a matrix into parts that fit a staging buffer. Those of a packed one are whole checksum blocks. */
function partsOf(location: TensorLocation): { from: number; bytes: number }[] {
  const { bytes } = heldForm(location);
  const step = STAGING_BYTES - (STAGING_BYTES % (location.packed?.blockBytes ?? 1));
  return Array.from({ length: Math.ceil(bytes / step) }, (_, part) => ({
    from: part * step,
    bytes: Math.min(step, bytes - part * step),
  }));
}

/** As `Promise.all`, but a failure waits for the others, so that no read is left writing to memory. */
export async function allEnded<Result>(reads: readonly Promise<Result>[]): Promise<Result[]> {
  await Promise.allSettled(reads);
  return Promise.all(reads);
}

async function freeOnFailure(loaded: LoadedGroup, fill: () => Promise<unknown>): Promise<void> {
  try {
    await fill();
  } catch (error) {
    loaded.free();
    throw error;
  }
}

export class WeightLoader {
  private vectors: Arena | undefined;
  private vectorRoom = 0;
  private staging: HostWeightBuffer[] | undefined;

  constructor(
    private readonly backend: Backend,
    readonly reader: MatrixReader,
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
  async inHostMemory(group: readonly TensorLocation[]): Promise<LoadedGroup> {
    const buffer = new HostWeightBuffer(this.backend, weightBufferBytes(group));
    const places = buffer.places(group);
    const loaded = { tensors: places.map(({ tensor }) => tensor), free: () => buffer.free() };
    await freeOnFailure(loaded, () => allEnded(places.map(({ span }, at) => this.reader.read(group[at], span))));
    for (const location of group) this.onLoaded(heldForm(location).bytes);
    return loaded;
  }

  /** Reads matrices into memory that the device's operations can use. */
  async onDevice(group: readonly TensorLocation[]): Promise<LoadedGroup> {
    const { backend } = this;
    if (backend.info().sharesHostMemory) return this.inHostMemory(group);
    const buffer = backend.allocate(weightBufferBytes(group));
    const offsets = spanOffsets(group);
    const tensors = group.map((location, at) => tensorAt(location, buffer, offsets[at]));
    const loaded = { tensors, free: () => backend.free(buffer) };
    await freeOnFailure(loaded, async () => {
      for (const at of await this.uploadInParts(group, buffer, offsets)) {
        const { bytes } = heldForm(group[at]);
        await withScratch(bytes, async (scratch) => {
          await this.reader.repack(group[at], scratch);
          backend.write(buffer, offsets[at], scratch.subarray(0, bytes));
        });
      }
    });
    return loaded;
  }

  /**
   * Uploads in parts, so that a matrix of gigabytes needs no host copy of that size. One staging buffer is read into
   * while the other is uploaded. Resolves to the indexes of the matrices that must be packed again.
   */
  private async uploadInParts(
    group: readonly TensorLocation[],
    buffer: BufferHandle,
    offsets: readonly number[],
  ): Promise<Set<number>> {
    const { backend } = this;
    const parts = group.flatMap((location, at) => partsOf(location).map((part) => ({ ...part, at })));
    const unread = new Set<number>();
    const uploadThrough = async (staging: HostWeightBuffer): Promise<void> => {
      for (let part = parts.shift(); part; part = parts.shift()) {
        const { at, from, bytes } = part;
        const lead = await this.reader.readPart(group[at], from, bytes, staging.memory);
        if (lead === undefined) unread.add(at);
        else backend.copyBytes(Stream.transfer, buffer, offsets[at] + from, staging.handle, lead, bytes);
        drain(backend, Stream.transfer);
        this.onLoaded(bytes);
      }
    };
    this.staging ??= [0, 1].map(() => new HostWeightBuffer(backend, RangeReader.spanBytes(STAGING_BYTES)));
    await allEnded(this.staging.map(uploadThrough)).catch((error: unknown) => {
      // A read that never returned may still write to its staging buffer.
      for (const staging of this.staging ?? []) staging.free();
      this.staging = undefined;
      throw error;
    });
    return unread;
  }
}
