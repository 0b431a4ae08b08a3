// Loads the vision tower's weights one stage at a time, padded as the activations are. Nothing stays on the device
// after its stage, so the tower takes no memory between images.
import type { VisionCheckpoint } from '../../../model/vision/checkpoint.js';
import { readRange } from '../../../support/files.js';
import { ElementType, type Backend, type BufferHandle, type Tensor } from '../../backend/backend.js';
import { drain } from '../../backend/device.js';
import { matrix } from '../../backend/tensor.js';
import { readFloats } from '../../weights/host-tensors.js';
import type { Matrix } from '../../weights/loader.js';
import { tensorNamed } from '../k3/spine-layout.js';
import { padded } from './layout.js';

/** How many equal runs a matrix's rows and columns consist of, such as heads. Each run is padded by itself. */
interface Runs {
  readonly rows?: number;
  readonly cols?: number;
}

/** An axis of `size` entries in `runs` runs, and where each entry lies once they are padded. */
function paddedAxis(size: number, runs = 1): { run: number; size: number; at: (index: number) => number } {
  const run = size / runs;
  return { run, size: runs * padded(run), at: (index) => Math.floor(index / run) * padded(run) + (index % run) };
}

export class StageWeights {
  private readonly buffers: BufferHandle[] = [];

  private constructor(
    private readonly backend: Backend,
    private readonly tensors: VisionCheckpoint['tensors'],
  ) {}

  /** Frees what `stage` loaded once its work has run, so that no two stages' weights are ever held together. */
  static async during(
    backend: Backend,
    { tensors }: VisionCheckpoint,
    stage: (weights: StageWeights) => Promise<void>,
  ): Promise<void> {
    const weights = new StageWeights(backend, tensors);
    try {
      await stage(weights);
      drain(backend);
    } finally {
      for (const buffer of weights.buffers) backend.free(buffer);
    }
  }

  vector(name: string): Tensor {
    const values = readFloats(tensorNamed(this.tensors, `${name}.weight`));
    return matrix(this.upload(values), 0, 1, values.length);
  }

  async matrix(name: string, runs: Runs = {}): Promise<Matrix> {
    const { file, offset, bytes, shape } = tensorNamed(this.tensors, `${name}.weight`);
    const [rowCount, colCount] = [shape[0], bytes / 2 / shape[0]];
    const [rows, cols] = [paddedAxis(rowCount, runs.rows), paddedAxis(colCount, runs.cols)];
    const stored = await readRange(file, offset, bytes);
    const isPadded = 2 * rows.size * cols.size > bytes;
    const values = isPadded ? Buffer.alloc(2 * rows.size * cols.size) : stored;
    for (let first = 0; isPadded && first < rowCount * colCount; first += cols.run) {
      const target = rows.at(Math.floor(first / colCount)) * cols.size + cols.at(first % colCount);
      stored.copy(values, 2 * target, 2 * first, 2 * (first + cols.run));
    }
    return { weights: matrix(this.upload(values), 0, rows.size, cols.size, ElementType.bf16), scales: null };
  }

  private upload(values: ArrayBufferView): BufferHandle {
    const buffer = this.backend.allocate(values.byteLength);
    this.buffers.push(buffer);
    this.backend.write(buffer, 0, values);
    return buffer;
  }
}
