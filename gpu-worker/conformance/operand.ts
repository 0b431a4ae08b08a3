// Lays a grid out in a buffer of its own, with NaN in every gap, so that a stray read or write shows.
import { ElementType, type Backend, type Tensor } from '../backend/backend.js';
import { Grid, shapeOf, type Shape } from './grid.js';

/**
 * `dense` has no gaps. `padded` has gaps and rows at multiples of 16 bytes, and `headsFirst` is that with each head's
 * rows together. `loose` has rows at odd multiples of 4 bytes. `shifted` is dense, but starts at one.
 */
export type OperandLayout = 'dense' | 'padded' | 'headsFirst' | 'loose' | 'shifted';

const GUARD_BYTES = 256;

function arrange([rows, heads, cols]: Shape, type: ElementType, layout: OperandLayout): Omit<Tensor, 'buffer'> {
  const view = { type, rows, heads, cols, offset: GUARD_BYTES };
  if (layout === 'dense') return { ...view, headStride: cols, rowStride: heads * cols };
  if (layout === 'shifted') return { ...view, offset: GUARD_BYTES + 4, headStride: cols, rowStride: heads * cols };
  const unitBytes = layout === 'loose' ? 4 : 16;
  const unit = unitBytes / type;
  const line = (Math.ceil(cols / unit) + 1) * unit;
  const offset = GUARD_BYTES + unitBytes;
  if (layout === 'headsFirst') return { ...view, offset, rowStride: line, headStride: rows * line + unit };
  return { ...view, offset, headStride: line, rowStride: heads * line + 2 * unit };
}

export class Operand {
  readonly tensor: Tensor;
  /** NaN as f32 and as bf16, and different in each buffer. */
  private readonly filler: number;
  private readonly words: number;

  constructor(
    private readonly backend: Backend,
    shape: Shape,
    type: ElementType,
    layout: OperandLayout,
  ) {
    const view = arrange(shape, type, layout);
    const elements = (view.rows - 1) * view.rowStride + (view.heads - 1) * view.headStride + view.cols;
    this.words = Math.ceil((view.offset + elements * type + GUARD_BYTES) / 4);
    this.tensor = { ...view, buffer: backend.allocate(this.words * 4) };
    this.filler = 0x7fc17fc1 + (this.tensor.buffer % 61);
  }

  /** Without a grid, the tensor too is NaN. */
  write(grid?: Grid): void {
    const { buffer } = new Int32Array(this.words).fill(this.filler);
    const { type } = this.tensor;
    grid?.forEachLine((line, row, head) => {
      const offset = this.byteOffset(row, head);
      if (type === ElementType.f32) new Float32Array(buffer, offset).set(line);
      else if (type === ElementType.i8) new Int8Array(buffer, offset).set(line);
      else
        new Uint16Array(buffer, offset).set(new Uint32Array(new Float32Array(line).buffer).map((bits) => bits >>> 16));
    });
    this.backend.write(this.tensor.buffer, 0, new Uint8Array(buffer));
  }

  /** Throws if anything beside the tensor has changed. */
  read(view: typeof Float32Array | typeof Int32Array): Grid {
    const words = new Int32Array(this.words);
    this.backend.read(this.tensor.buffer, 0, words);
    const values = view === Int32Array ? words : new Float32Array(words.buffer);
    const grid = new Grid(shapeOf(this.tensor));
    grid.forEachLine((line, row, head) => {
      const start = this.byteOffset(row, head) / 4;
      line.set(values.subarray(start, start + line.length));
      words.fill(this.filler, start, start + line.length);
    });
    const stray = words.findIndex((word) => word !== this.filler);
    if (stray >= 0) throw new Error(`byte ${stray * 4} of the buffer was changed, and is no part of the output`);
    return grid;
  }

  private byteOffset(row: number, head: number): number {
    const { offset, rowStride, headStride, type } = this.tensor;
    return offset + (row * rowStride + head * headStride) * type;
  }
}
