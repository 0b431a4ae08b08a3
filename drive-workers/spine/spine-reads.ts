// The spine's reads of one supply, and the memory that has been shared with the drive workers for them.
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import type { Priority } from '../dispatch/dispatcher.js';
import type { SpineMatrix, SpineRead, SpineTarget } from '../expert-supply.js';
import type { SpineHolder } from '../holder.js';
import type { ReadLoop } from '../read-loop.js';
import { allocateAligned } from '../slabs/aligned-memory.js';
import type { Unreadable } from '../unreadable.js';
import { MatrixRead, type MatrixOrder, type MatrixSetting } from './matrix-read.js';

export interface SpineReadsSetting {
  readonly loop: ReadLoop;
  readonly blockBytes: number;
  /** By drive. */
  readonly holders: readonly (readonly SpineHolder[])[];
  /** The number that the first shared memory gets. Those below it are the slabs'. */
  readonly firstMemory: number;
  readonly unreadable: Unreadable;
}

export class SpineReads {
  readonly #memories = new Map<number, Uint8Array>();
  readonly #matrixSetting: MatrixSetting;
  #nextMemory: number;

  constructor(private readonly setting: SpineReadsSetting) {
    this.#nextMemory = setting.firstMemory;
    this.#matrixSetting = {
      ...setting,
      running: new Set(),
      onFailure: (error, matrix, part) => setting.unreadable.note(error, () => this.#retry(matrix, part)),
    };
  }

  share(memory: Uint8Array): number {
    const slab = this.#nextMemory++;
    this.#memories.set(slab, memory);
    this.setting.loop.driveSet.share({ slab, memory });
    return slab;
  }

  unshare(slab: number): void {
    if (this.#memories.delete(slab)) this.setting.loop.driveSet.share({ slab, memory: undefined });
  }

  read(matrix: SpineMatrix, target: SpineTarget, priority: Priority): SpineRead {
    const memory = this.#memories.get(target.memory);
    if (!memory || matrix.bytes < 1 || target.offset < 0 || target.offset + matrix.bytes > memory.length) {
      throw new RangeError(`${matrix.name} does not fit in the shared memory that it is to be read into`);
    }
    return new MatrixRead(this.#matrixSetting, { matrix, target, memory, priority });
  }

  /** Call once the drive workers have ended. Returns the memory that reads were still writing to. */
  close(): Uint8Array[] {
    const reads = [...this.#matrixSetting.running];
    for (const read of reads) read.close();
    return reads.map(({ order }) => order.memory);
  }

  /** Reads one part into scratch memory, to learn whether it can be read again. */
  async #retry(matrix: SpineMatrix, onlyPart: number): Promise<void> {
    const partBytes = BLOCKS_PER_EXPERT * this.setting.blockBytes;
    const memory = allocateAligned(partBytes);
    // The matrix is placed so that this part falls at the start of the memory.
    const target = { memory: this.share(memory), offset: -onlyPart * partBytes };
    const order: MatrixOrder = { matrix, target, memory, priority: 'prefetch', onlyPart };
    await new MatrixRead(this.#matrixSetting, order).landed.finally(() => this.unshare(target.memory));
  }
}
