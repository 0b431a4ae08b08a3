// Random operands in device memory for timing kernels, handed out in rotation so that no cache can hold them.
import { randomFillSync } from 'node:crypto';
import {
  ElementType,
  Stream,
  type Backend,
  type BufferHandle,
  type ExpertPiece,
  type Tensor,
} from '../../gpu-worker/backend/backend.js';
import { matrix, splitHeads } from '../../gpu-worker/backend/tensor.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { roundUp } from '../../support/units.js';

export const LATENT = 3584;
export const INNER = 3072;
const BLOCK_BYTES = (LATENT * INNER) / 32;
export const EXPERT_BYTES = BLOCK_BYTES * BLOCKS_PER_EXPERT;
const EXPERTS = 64;

/** Each pair of bytes is a BF16 of size 1/16 to 1, so the same bytes serve as float32 and int8 too. */
function randomNumbers(): Uint8Array {
  const values = randomFillSync(new Uint16Array(1 << 22)).map((bits) => (bits & 0x81ff) + 0x3d80);
  return new Uint8Array(values.buffer);
}

function randomExpert(): Uint8Array {
  const expert = randomFillSync(new Uint8Array(EXPERT_BYTES));
  for (const end of [1, 2, 3].map((matrices) => (matrices * EXPERT_BYTES) / 3)) {
    const scales = expert.subarray(end - BLOCK_BYTES, end);
    scales.set(scales.map((byte) => 118 + (byte % 4)));
  }
  return expert;
}

/** A buffer filled with copies of `pattern`, whose space is handed out front to back, again and again. */
export class Rotation {
  readonly buffer: BufferHandle;
  private cursor = 0;

  constructor(
    backend: Backend,
    readonly bytes: number,
    pattern: Uint8Array,
  ) {
    this.buffer = backend.allocate(bytes);
    backend.write(this.buffer, 0, pattern);
    for (let filled = pattern.length; filled < bytes; filled *= 2) {
      backend.copyBytes(Stream.compute, this.buffer, filled, this.buffer, 0, Math.min(filled, bytes - filled));
    }
  }

  take(bytes: number): number {
    const offset = this.cursor + bytes > this.bytes ? 0 : this.cursor;
    this.cursor = roundUp(offset + bytes, 256);
    return offset;
  }

  tensor(rows: number, heads: number, cols: number, type: ElementType = ElementType.f32): Tensor {
    return splitHeads(matrix(this.buffer, this.take(rows * heads * cols * type), rows, heads * cols, type), heads);
  }
}

export interface KernelData {
  readonly inputs: Rotation;
  readonly outputs: Rotation;
  nextExpert(): ExpertPiece;
  free(): void;
}

export function createKernelData(backend: Backend, bytes: number): KernelData {
  const numbers = randomNumbers();
  const inputs = new Rotation(backend, bytes, numbers);
  const outputs = new Rotation(backend, bytes, numbers);
  const experts = new Rotation(backend, EXPERTS * EXPERT_BYTES, randomExpert());
  return {
    inputs,
    outputs,
    nextExpert: () => ({ buffer: experts.buffer, offset: experts.take(EXPERT_BYTES), blocks: BLOCKS_PER_EXPERT }),
    free() {
      for (const { buffer } of [inputs, outputs, experts]) backend.free(buffer);
    },
  };
}
