// What one case works with: its backend, its random numbers, its buffers and its checks.
import { ElementType, type Backend, type Capability, type BufferHandle, type Tensor } from '../backend/backend.js';
import { Random, shapeOf, type Grid, type Shape } from './grid.js';
import type { Level } from './levels.js';
import { Operand, type OperandLayout } from './operand.js';

export type Case = readonly [level: Level, name: string, body: (run: CaseRun) => void];

export const given =
  <Args extends unknown[]>(body: (run: CaseRun, ...args: Args) => void, ...args: Args): Case[2] =>
  (run) =>
    body(run, ...args);

/** Cases that pass without running on a backend that lacks the capability. */
export const needing = (capability: Capability, cases: readonly Case[]): Case[] =>
  cases.map(([level, name, body]) => [level, name, (run) => (run.backend.info()[capability] ? body(run) : undefined)]);

/** The error allowed, as a share of a value's size plus its line's root mean square. Float32 sums of a few hundred terms stay well inside. */
export const TOLERANCE = 1e-5;

/** Rounding grows with the length of a sum. */
export const toleranceFor = (terms: number): number => TOLERANCE * Math.max(1, Math.sqrt(terms / 256));

export class CaseRun {
  readonly random: Random;
  /** All that the case has read back. */
  readonly outputs: Float32Array[] = [];
  private readonly operands = new Map<BufferHandle, Operand>();
  private readonly plainBuffers: BufferHandle[] = [];

  constructor(
    readonly backend: Backend,
    name: string,
  ) {
    this.random = new Random(name);
  }

  upload(grid: Grid, layout: OperandLayout = 'loose', type: ElementType = ElementType.f32): Tensor {
    return this.place(new Operand(this.backend, shapeOf(grid), type, layout), grid);
  }

  /** A tensor of NaN, to be written to. */
  blank(shape: Shape, layout: OperandLayout = 'loose'): Tensor {
    return this.place(new Operand(this.backend, shape, ElementType.f32, layout));
  }

  /** Frees the buffer when the case ends. */
  own(buffer: BufferHandle): BufferHandle {
    this.plainBuffers.push(buffer);
    return buffer;
  }

  /** `tensor` is a whole one, from `upload` or `blank`. */
  download(tensor: Tensor, view: typeof Float32Array | typeof Int32Array = Float32Array): Grid {
    const operand = this.operands.get(tensor.buffer);
    if (!operand) throw new Error('the tensor does not belong to this case');
    const grid = operand.read(view);
    this.outputs.push(new Float32Array(grid.values));
    return grid;
  }

  expectClose(tensor: Tensor, wanted: Grid, tolerance = TOLERANCE): void {
    compare(this.download(tensor), wanted, 'against float64', (line) => {
      const spread = Math.sqrt(line.reduce((sum, value) => sum + value * value, 0) / line.length);
      return (got, value) => Math.abs(got - value) <= tolerance * (Math.abs(value) + spread);
    });
  }

  expectExactly(tensor: Tensor, wanted: Grid, context = 'exactly'): void {
    expectSame(this.download(tensor), wanted, context);
  }

  close(): void {
    for (const buffer of [...this.operands.keys(), ...this.plainBuffers]) this.backend.free(buffer);
  }

  private place(operand: Operand, grid?: Grid): Tensor {
    this.operands.set(operand.tensor.buffer, operand);
    operand.write(grid);
    return operand.tensor;
  }
}

type Accepts = (got: number, wanted: number) => boolean;

/** NaN is accepted where it is wanted, and nowhere else. */
export function compare(got: Grid, wanted: Grid, context: string, acceptsFor: (line: Float64Array) => Accepts): void {
  wanted.forEachLine((line, row, head) => {
    const accepts = acceptsFor(line);
    const gotLine = got.line(row, head);
    const col = line.findIndex((value, i) => !Object.is(gotLine[i], value) && !accepts(gotLine[i], value));
    if (col >= 0)
      throw new Error(`[${row}, ${head}, ${col}] is ${gotLine[col]} and should be ${line[col]} (${context})`);
  });
}

export function expectSame(got: Grid, wanted: Grid, context: string): void {
  compare(got, wanted, context, () => () => false);
}

export function expectThat(holds: boolean, otherwise: string): void {
  if (!holds) throw new Error(otherwise);
}
