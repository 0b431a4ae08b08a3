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
import { matrix, packedMatrix, splitHeads } from '../../gpu-worker/backend/tensor.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { packBlock } from '../../model/packing/blocks.js';
import { normalBf16, normalExpert } from '../../model/packing/synthetic.js';
import { packWeights } from '../../model/packing/weights.js';
import { roundUp, sum } from '../../support/units.js';

export const LATENT = 3584;
export const INNER = 3072;
export const BLOCK_BYTES = (LATENT * INNER) / 32;
export const EXPERT_BYTES = BLOCK_BYTES * BLOCKS_PER_EXPERT;
const EXPERTS = 64;
const PACKED_POOL_BYTES = 2 ** 30;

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

function packedWeights(count: number): Uint8Array {
  const [pattern, values] = [normalBf16(1_000_003, 0.02, 1), new Uint16Array(count)];
  for (let at = 0; at < count; at += pattern.length) values.set(pattern.subarray(0, count - at), at);
  const room = new Uint8Array(values.byteLength);
  return room.subarray(0, packWeights(new Uint8Array(values.buffer), room));
}

function packedExpert(): Uint8Array[] {
  const expert = normalExpert(LATENT, INNER, 1);
  return Array.from({ length: BLOCKS_PER_EXPERT }, (_, block) => {
    const room = new Uint8Array(BLOCK_BYTES);
    return room.subarray(
      0,
      packBlock(expert.subarray(block * BLOCK_BYTES).subarray(0, BLOCK_BYTES), block % 17 === 16, room),
    );
  });
}

/** Really packed weights and experts, since decoding takes as long as their contents make it. One kind is held at a time. */
export class PackedData {
  private held: { name: string; lengths: number[]; stride: number; copies: Rotation } | undefined;

  constructor(private readonly backend: Backend) {}

  matrix(rows: number, cols: number): Tensor {
    const { buffer, offset, lengths } = this.next(`${rows * cols} weights`, () => [packedWeights(rows * cols)]);
    return packedMatrix(buffer, offset, lengths[0], rows, cols);
  }

  expert(): { buffer: BufferHandle; spans: Uint32Array } {
    const { buffer, offset, lengths } = this.next('expert', packedExpert);
    let end = offset;
    return { buffer, spans: Uint32Array.from(lengths.flatMap((length) => [(end += length) - length, length])) };
  }

  free(): void {
    if (this.held) this.backend.free(this.held.copies.buffer);
    this.held = undefined;
  }

  private next(name: string, make: () => Uint8Array[]): { buffer: BufferHandle; offset: number; lengths: number[] } {
    if (this.held?.name !== name) {
      this.free();
      const parts = make();
      const lengths = parts.map(({ length }) => length);
      const stride = roundUp(sum(lengths), 256);
      const copies = new Rotation(this.backend, roundUp(PACKED_POOL_BYTES, stride), Buffer.concat(parts, stride));
      this.held = { name, lengths, stride, copies };
    }
    const { lengths, stride, copies } = this.held;
    return { buffer: copies.buffer, offset: copies.take(stride), lengths };
  }
}

export interface KernelData {
  readonly packed: PackedData;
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
  const packed = new PackedData(backend);
  return {
    packed,
    inputs,
    outputs,
    nextExpert: () => ({ buffer: experts.buffer, offset: experts.take(EXPERT_BYTES), blocks: BLOCKS_PER_EXPERT }),
    free() {
      for (const { buffer } of [inputs, outputs, experts]) backend.free(buffer);
      packed.free();
    },
  };
}
