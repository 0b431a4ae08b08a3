// A random expert in the released format, its float64 forward pass, and the ways its bytes can lie in memory.
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import type { ExpertPiece } from '../backend/backend.js';
import { situ, tabulate } from './formulas.js';
import type { CaseRun } from './case-run.js';

const WEIGHTS = Float64Array.of(0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6);
const GROUP = 32;
const MATRICES = ['gate', 'down', 'up'] as const;
export type ExpertMatrix = (typeof MATRICES)[number];

export class Mxfp4Expert {
  private readonly blockBytes: number;
  private readonly bytes: Uint8Array;

  constructor(
    private readonly run: CaseRun,
    readonly latent: number,
    readonly inner: number,
  ) {
    this.blockBytes = (latent * inner) / GROUP;
    this.bytes = run.random.bytes(this.blockBytes * BLOCKS_PER_EXPERT);
    // Sized so that the activation sees values of a few units, where it bends.
    const least = 125 - Math.round(Math.log2(latent) / 2);
    for (const matrix of MATRICES) this.changeScales(matrix, () => least + run.random.below(4));
  }

  changeScales(matrix: ExpertMatrix, change: (scale: number, index: number) => number): void {
    const { scales } = this.parts(matrix);
    scales.set(scales.map(change));
  }

  apply(x: Float64Array): Float64Array {
    const up = this.times('up', x);
    return this.times(
      'down',
      this.times('gate', x).map((gate, i) => situ(gate, up[i])),
    );
  }

  /** One piece in the device's own memory. */
  upload(): ExpertPiece[] {
    const { backend } = this.run;
    const buffer = this.run.own(backend.allocate(16 + this.bytes.length));
    backend.write(buffer, 16, this.bytes);
    return [{ buffer, offset: 16, blocks: BLOCKS_PER_EXPERT }];
  }

  /** The expert as a split read leaves it: runs of blocks in host memory, in reverse order and only 4-byte aligned. */
  scatter(longestRun: number): ExpertPiece[] {
    if (!this.run.backend.info().sharesHostMemory) return this.upload();
    const host = allocateAligned(this.bytes.length + 4 * BLOCKS_PER_EXPERT).fill(0xff);
    const runs: Omit<ExpertPiece, 'buffer'>[] = [];
    for (let first = 0, offset = host.length; first < BLOCKS_PER_EXPERT;) {
      // The lengths come from the bytes. Using the case's generator would give this backend different inputs later.
      const blocks = Math.min(1 + (this.bytes[first] % longestRun), BLOCKS_PER_EXPERT - first);
      offset -= blocks * this.blockBytes + 4;
      host.set(this.bytes.subarray(first * this.blockBytes, (first + blocks) * this.blockBytes), offset);
      runs.push({ offset, blocks });
      first += blocks;
    }
    const buffer = this.run.own(this.run.backend.wrap(host));
    return runs.map((run) => ({ ...run, buffer }));
  }

  private parts(matrix: ExpertMatrix): { packed: Uint8Array; scales: Uint8Array } {
    const size = this.bytes.length / MATRICES.length;
    const bytes = this.bytes.subarray(MATRICES.indexOf(matrix) * size).subarray(0, size);
    return { packed: bytes.subarray(0, -this.blockBytes), scales: bytes.subarray(-this.blockBytes) };
  }

  private times(matrix: ExpertMatrix, x: Float64Array): Float64Array {
    const { packed, scales } = this.parts(matrix);
    const powers = tabulate(256, (scale) => 2 ** (scale - 127));
    return tabulate((this.latent * this.inner) / x.length, (row) => {
      let sum = 0;
      for (let col = 0; col < x.length; col += 2) {
        const element = row * x.length + col;
        const byte = packed[element >> 1];
        sum += (WEIGHTS[byte & 15] * x[col] + WEIGHTS[byte >> 4] * x[col + 1]) * powers[scales[element >> 5]];
      }
      return sum;
    });
  }
}
