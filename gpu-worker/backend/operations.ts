// The backend's operations as expressions, for writing models: each result is a new tensor in the arena.
import type { Arena } from './arena.js';
import type { Backend, Elementwise, Tensor } from './backend.js';
import type { Matrix } from '../weights/loader.js';

export class Operations {
  constructor(
    readonly backend: Backend,
    readonly arena: Arena,
  ) {}

  project(x: Tensor, matrix: Matrix): Tensor {
    return this.projectInto(this.arena.take(x.rows, matrix.weights.rows), x, matrix);
  }

  projectInto(out: Tensor, x: Tensor, { weights, scales }: Matrix): Tensor {
    this.backend.matmul(out, x, weights, scales, false);
    return out;
  }

  addProjection(out: Tensor, x: Tensor, { weights, scales }: Matrix): void {
    this.backend.matmul(out, x, weights, scales, true);
  }

  /** Normalises `x` in place, and returns it. */
  normalize(x: Tensor, weight: Tensor, epsilon: number): Tensor {
    this.backend.rmsNorm(x, x, weight, epsilon);
    return x;
  }

  /** Writes the result over `b`, and returns it. */
  gate(kind: Elementwise, a: Tensor, b: Tensor, { gateCap, upCap } = { gateCap: 1, upCap: 1 }): Tensor {
    this.backend.elementwise(kind, b, a, b, gateCap, upCap);
    return b;
  }

  /** A matrix of `rows` rows with these values. */
  upload(values: Float32Array, rows: number): Tensor {
    const tensor = this.arena.take(rows, values.length / rows);
    this.backend.write(tensor.buffer, tensor.offset, values);
    return tensor;
  }

  /** Waits for a contiguous tensor's values. */
  download({ buffer, offset, rows, heads, cols }: Tensor): Float32Array {
    const values = new Float32Array(rows * heads * cols);
    this.backend.read(buffer, offset, values);
    return values;
  }
}
