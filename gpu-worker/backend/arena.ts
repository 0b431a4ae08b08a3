// A stack of temporary tensors in one device buffer. The compute stream runs in order, so room can be handed
// out again as soon as its last use has been queued.
import { roundUp } from '../../support/units.js';
import type { Backend, BufferHandle, Tensor } from './backend.js';
import { matrix } from './tensor.js';

export const TENSOR_ALIGNMENT = 256;

export class Arena {
  private readonly buffer: BufferHandle;
  private top = 0;

  constructor(
    private readonly backend: Backend,
    readonly bytes: number,
  ) {
    this.buffer = backend.allocate(bytes);
  }

  get freeBytes(): number {
    return this.bytes - this.top;
  }

  /** An uninitialised float32 matrix. */
  take(rows: number, cols: number): Tensor {
    const tensor = matrix(this.buffer, this.top, rows, cols);
    this.top += roundUp(rows * cols * 4, TENSOR_ALIGNMENT);
    return tensor;
  }

  /** Frees the tensors that `work` took, once it returns. */
  scoped<Result>(work: () => Result): Result {
    const top = this.top;
    try {
      return work();
    } finally {
      this.top = top;
    }
  }

  reset(): void {
    this.top = 0;
  }

  free(): void {
    this.backend.free(this.buffer);
  }
}
