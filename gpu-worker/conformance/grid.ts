// A tensor's values on the host, and the seeded numbers that fill them.
import type { Tensor } from '../backend/backend.js';

export type Shape = readonly [rows: number, heads: number, cols: number];

export const shapeOf = ({ rows, heads, cols }: Pick<Tensor, 'rows' | 'heads' | 'cols'>): Shape => [rows, heads, cols];

export class Grid {
  readonly rows: number;
  readonly heads: number;
  readonly cols: number;

  constructor(
    [rows, heads, cols]: Shape,
    readonly values: Float64Array = new Float64Array(rows * heads * cols),
  ) {
    this.rows = rows;
    this.heads = heads;
    this.cols = cols;
  }

  static ofLines(shape: Shape, line: (row: number, head: number) => ArrayLike<number>): Grid {
    const grid = new Grid(shape);
    grid.forEachLine((target, row, head) => target.set(line(row, head)));
    return grid;
  }

  line(row: number, head = 0): Float64Array {
    const start = (row * this.heads + head) * this.cols;
    return this.values.subarray(start, start + this.cols);
  }

  forEachLine(visit: (line: Float64Array, row: number, head: number) => void): void {
    for (let row = 0; row < this.rows; row++) {
      for (let head = 0; head < this.heads; head++) visit(this.line(row, head), row, head);
    }
  }

  sliceRows(first: number, rows: number): Grid {
    const size = this.heads * this.cols;
    return new Grid([rows, this.heads, this.cols], this.values.subarray(first * size, (first + rows) * size));
  }

  map(change: (value: number, index: number) => number): Grid {
    return new Grid(shapeOf(this), this.values.map(change));
  }
}

/** Xorshift, seeded by a text. */
export class Random {
  private state = 0x811c9dc5;

  constructor(seed: string) {
    for (const byte of Buffer.from(seed)) this.state = Math.imul(this.state ^ byte, 0x01000193) | 1;
  }

  private int32(): number {
    this.state ^= this.state << 13;
    this.state ^= this.state >>> 17;
    return (this.state ^= this.state << 5);
  }

  below(count: number): number {
    return (this.int32() >>> (count > 2 ** 24 ? 0 : 8)) % count;
  }

  /** Float32 values between −limit and limit. */
  grid(shape: Shape, limit = 1): Grid {
    const grid = new Grid(shape);
    for (let i = 0; i < grid.values.length; i++) grid.values[i] = Math.fround((this.int32() / 2 ** 31) * limit);
    return grid;
  }

  /** Values of eight significant bits, between −1 and 1. */
  bf16Grid(shape: Shape): Grid {
    const grid = new Grid(shape);
    for (let i = 0; i < grid.values.length; i++) grid.values[i] = (this.below(511) - 255) / (256 << this.below(4));
    return grid;
  }

  int8Grid(shape: Shape): Grid {
    return new Grid(shape).map(() => this.below(256) - 128);
  }

  /** `count` is a multiple of 4. */
  bytes(count: number): Uint8Array {
    return new Uint8Array(new Int32Array(count / 4).map(() => this.int32()).buffer);
  }
}
