// What the two drafting models share: weights that stay on the device, and the pre-norm SiLU MLP.
import { readRange } from '../../../support/files.js';
import type { Spine, TensorLocation } from '../../../model/types.js';
import { ElementType, Elementwise, type Backend, type BufferHandle, type Tensor } from '../../backend/backend.js';
import { tensorNamed } from '../k3/spine-layout.js';
import type { Operations } from '../../backend/operations.js';
import { matrix } from '../../backend/tensor.js';
import { readFloats } from '../../weights/host-tensors.js';
import type { Matrix, WeightLoader } from '../../weights/loader.js';

const CHUNK_BYTES = 16 << 20;

/** Matrices are copied, not used in place as K3's are: in DSpark's file a bias of two bytes leaves every matrix after it unaligned. */
async function copyMatrix(
  backend: Backend,
  { file, offset, bytes, shape }: TensorLocation,
  buffer: BufferHandle,
): Promise<Tensor> {
  for (let done = 0; done < bytes; done += CHUNK_BYTES) {
    backend.write(buffer, done, await readRange(file, offset + done, Math.min(CHUNK_BYTES, bytes - done)));
  }
  return matrix(buffer, 0, shape[0], shape[1], ElementType.bf16);
}

/** A model's tensors, named without their `.weight` suffix. */
export class DenseWeights {
  private constructor(
    private readonly tensors: ReadonlyMap<string, Tensor>,
    private readonly epsilon: number,
    private readonly prefix = '',
  ) {}

  /** If this fails, as when the device is full, the matrices that it had loaded are freed for K3. */
  static async load(backend: Backend, loader: WeightLoader, locations: Spine, epsilon: number): Promise<DenseWeights> {
    const tensors = new Map<string, Tensor>();
    const buffers: BufferHandle[] = [];
    try {
      for (const [name, location] of locations) {
        if (location.shape.length === 1) {
          tensors.set(name, loader.vector(readFloats(location)));
        } else {
          buffers.push(backend.allocate(location.bytes));
          tensors.set(name, await copyMatrix(backend, location, buffers[buffers.length - 1]));
        }
      }
    } catch (error) {
      for (const buffer of buffers) backend.free(buffer);
      throw error;
    }
    return new DenseWeights(tensors, epsilon);
  }

  under(prefix: string): DenseWeights {
    return new DenseWeights(this.tensors, this.epsilon, `${this.prefix}${prefix}.`);
  }

  matrix(name: string): Matrix {
    return { weights: this.tensor(name), scales: null };
  }

  /** Normalises `x` in place. */
  normalize(ops: Operations, x: Tensor, name: string): Tensor {
    return ops.normalize(x, this.tensor(name), this.epsilon);
  }

  /** A normalised copy of `x`. */
  normalized(ops: Operations, x: Tensor, name: string): Tensor {
    const out = ops.arena.take(x.rows, x.cols);
    ops.backend.rmsNorm(out, x, this.tensor(name), this.epsilon);
    return out;
  }

  /** The second half of a layer, added to `x`. */
  addMlp(ops: Operations, x: Tensor): void {
    const input = this.normalized(ops, x, 'post_attention_layernorm');
    const [gate, up] = [
      ops.project(input, this.matrix('mlp.gate_proj')),
      ops.project(input, this.matrix('mlp.up_proj')),
    ];
    ops.addProjection(x, ops.gate(Elementwise.siluGate, gate, up), this.matrix('mlp.down_proj'));
  }

  private tensor(name: string): Tensor {
    return tensorNamed(this.tensors, `${this.prefix}${name}.weight`);
  }
}
