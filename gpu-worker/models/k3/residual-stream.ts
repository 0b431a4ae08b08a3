// What a pass's rows carry from one layer to the next: the entries of the depth mix, and a drafter's features.
import type { K3Config } from '../../../model/types.js';
import type { Arena } from '../../backend/arena.js';
import type { Tensor } from '../../backend/backend.js';
import { sliceHeads, sliceRows, splitHeads } from '../../backend/tensor.js';
import { depthEntries } from './footprint.js';
import { rowsOf, type Rows } from './rows.js';

/** What a device lacks of the residual stream, when it takes a pass over from another. */
export interface Lack {
  /** The layer that comes next. */
  readonly layer: number;
  /** The depth entries before this one were finished when the device last had the pass. */
  readonly firstEntry: number;
  readonly withFeatures: boolean;
}

/** How many depth entries are finished before `layer`. The running sum is the entry after them. */
export const blocksBefore = ({ blockSize }: K3Config, layer: number): number => Math.ceil(layer / blockSize);

/** How many vectors of the hidden size each row lacks. */
export const lackingVectors = (config: K3Config, { layer, firstEntry, withFeatures }: Lack): number =>
  blocksBefore(config, layer) + 1 - firstEntry + Number(withFeatures);

export class ResidualStream {
  /** [rows, 1, hidden]: what a drafter has gathered of the layers so far. */
  readonly features: Tensor;
  /** [rows, entries, hidden]: the outputs of the finished blocks of layers, then the running sum of the current one. */
  private readonly depth: Tensor;
  private blocks = 0;

  constructor(
    private readonly config: K3Config,
    arena: Arena,
    rows: number,
  ) {
    this.depth = splitHeads(arena.take(rows, depthEntries(config) * config.hidden), depthEntries(config));
    this.features = arena.take(rows, config.hidden);
  }

  /** Stands the stream before `layer`. Where a block starts, the running sum is then a new entry, and is not cleared. */
  moveTo(layer: number): void {
    this.blocks = blocksBefore(this.config, layer);
  }

  running(rows: Rows): Tensor {
    return sliceHeads(rowsOf(this.depth, rows), this.blocks, 1);
  }

  /** What a depth mix draws on: now, or as the stream stood before `layer`. */
  sources(rows: Rows, layer?: number): Tensor {
    const blocks = layer === undefined ? this.blocks : blocksBefore(this.config, layer);
    return sliceHeads(rowsOf(this.depth, rows), 0, blocks + 1);
  }

  /** The [rows, 1, hidden] parts of these rows that a device lacks. */
  lacking({ firstRow, rows }: Rows, { layer, firstEntry, withFeatures }: Lack): Tensor[] {
    const depth = sliceRows(this.depth, firstRow, rows);
    const length = blocksBefore(this.config, layer) + 1 - firstEntry;
    const entries = Array.from({ length }, (_, at) => sliceHeads(depth, firstEntry + at, 1));
    return withFeatures ? [...entries, sliceRows(this.features, firstRow, rows)] : entries;
  }
}
