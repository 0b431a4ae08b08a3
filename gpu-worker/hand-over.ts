// A device's end of a hand-over, in which a pass's rows go on to another device through shared host memory.
import { Stream, type Backend, type BufferHandle, type Tensor } from './backend/backend.js';
import { drain } from './backend/device.js';
import type { Operations } from './backend/operations.js';
import { byteLength } from './backend/tensor.js';
import type { Lack } from './models/k3/residual-stream.js';
import type { Rows } from './models/k3/rows.js';

/** Some rows of a hand-over, and where in the shared buffer they cross. */
export interface Parcel extends Lack, Rows {
  readonly offset: number;
}

/**
 * Up to this many rows go by `read` and `write`, whose small copies do not queue behind a streamed layer's upload. More
 * go straight to and from the pinned buffer, which spares the host a copy at each end.
 */
const FEW_ROWS = 32;

export class HandOverBuffer {
  private readonly handle: BufferHandle;

  constructor(
    backend: Backend,
    private readonly memory: Uint8Array,
  ) {
    this.handle = backend.wrap(memory);
  }

  /** When this returns, `parts` are in the buffer and the compute stream is idle. */
  send(ops: Operations, parts: readonly Tensor[], start: number): void {
    const { backend } = ops;
    this.eachPart(ops, parts, start, (part, dense, offset, bytes) => {
      backend.copy(dense, part);
      if (part.rows <= FEW_ROWS) backend.read(dense.buffer, dense.offset, this.memory.subarray(offset, offset + bytes));
      else backend.copyBytes(Stream.compute, this.handle, offset, dense.buffer, dense.offset, bytes);
    });
    if (parts[0].rows > FEW_ROWS) drain(backend);
  }

  /** When this returns, that room in the buffer may be used again. */
  receive(ops: Operations, parts: readonly Tensor[], start: number): void {
    const { backend } = ops;
    this.eachPart(ops, parts, start, (part, dense, offset, bytes) => {
      if (part.rows <= FEW_ROWS)
        backend.write(dense.buffer, dense.offset, this.memory.subarray(offset, offset + bytes));
      else backend.copyBytes(Stream.compute, dense.buffer, dense.offset, this.handle, offset, bytes);
      backend.copy(part, dense);
    });
    if (parts[0].rows > FEW_ROWS) drain(backend);
  }

  /** The parts have one shape, and gaps between their rows, so each in turn goes through one `dense` tensor. */
  private eachPart(
    { arena }: Operations,
    parts: readonly Tensor[],
    start: number,
    move: (part: Tensor, dense: Tensor, offset: number, bytes: number) => void,
  ): void {
    arena.scoped(() => {
      const dense = arena.take(parts[0].rows, parts[0].cols);
      const bytes = byteLength(dense);
      for (const [at, part] of parts.entries()) move(part, dense, start + at * bytes, bytes);
    });
  }
}
