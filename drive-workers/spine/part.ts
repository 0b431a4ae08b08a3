// One part of a spine matrix, which is 51 blocks or fewer, on its way from the drives into a streaming buffer.
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import type { UserError } from '../../support/errors.js';
import { roundUp } from '../../support/units.js';
import type { Priority } from '../dispatch/dispatcher.js';
import type { SpineMatrix, SpineTarget } from '../expert-supply.js';
import { ALIGNMENT, blockOffset, type BlockRun, type SpineHolder } from '../holder.js';
import { PendingRead, type Destination, type Lease } from '../pending-read.js';
import { checksumsOf, cutIntoPieces, rangesOfRuns, type PlannedPiece } from '../pieces.js';

/** What the parts of one matrix have in common, and the read that they report to. */
export interface PartOwner {
  readonly matrix: SpineMatrix;
  readonly target: SpineTarget;
  readonly blockBytes: number;
  /** By drive. */
  readonly holders: readonly (readonly SpineHolder[])[];
  start(part: SpinePart): void;
  onLanded(): void;
  onFailed(error: UserError, part: SpinePart): void;
  /** No read touches the part's memory now. */
  onQuiet(): void;
  /** A read of the part is blocked in the kernel. */
  onBlocked(): void;
}

const covers = ({ firstBlock, blocks }: BlockRun, block: number): boolean =>
  firstBlock <= block && block < firstBlock + blocks;

/** A part is its own lease: it has one place in memory, so an attempt must wait for the last one's reads to end. */
export class SpinePart extends PendingRead implements Lease {
  quarantined = false;
  users = 0;
  #isDue = false;

  constructor(
    private readonly owner: PartOwner,
    readonly part: number,
    priority: Priority,
  ) {
    super('spine', owner.matrix.matrix, part, priority);
  }

  get name(): string {
    return this.owner.matrix.name;
  }

  retain(): void {
    this.users += 1;
  }

  drop(): void {
    if (--this.users > 0) return;
    this.owner.onQuiet();
    if (this.#isDue) this.startAgain();
  }

  quarantine(): void {
    this.quarantined = true;
    this.owner.onBlocked();
  }

  land(): void {
    this.owner.onLanded();
  }

  fail(error: UserError): void {
    this.owner.onFailed(error, this);
  }

  startAgain(): void {
    this.#isDue = this.users > 0;
    if (!this.#isDue) this.owner.start(this);
  }

  destination(): Destination {
    const { matrix, blockBytes, holders } = this.owner;
    const runs = holders.map((copies) => this.#runsOn(copies));
    this.retain();
    return {
      lease: this,
      blocks: Math.min(BLOCKS_PER_EXPERT, Math.ceil(matrix.bytes / blockBytes) - this.part * BLOCKS_PER_EXPERT),
      holdings: runs.map(rangesOfRuns),
      hasOneDrive: holders.filter((copies) => copies.length > 0).length === 1,
      leavesOutCopies: false,
      plan: (drive, range, mostBlocks) =>
        cutIntoPieces(runs[drive], range, mostBlocks, (...piece) => this.#piece(...piece)),
    };
  }

  /** Disjoint runs from one drive's copies. Each attempt prefers another copy, so a damaged one is got round. */
  #runsOn(copies: readonly SpineHolder[]): readonly BlockRun[] {
    const runs: BlockRun[] = [];
    for (const turn of copies.keys()) {
      for (const run of copies[(this.losses + turn) % copies.length].locate(this.layer, this.part)) {
        const isNew = (block: number): boolean => covers(run, block) && !runs.some((taken) => covers(taken, block));
        for (let first = run.firstBlock; covers(run, first); first++) {
          let end = first;
          while (isNew(end)) end++;
          if (end === first) continue;
          const offset = blockOffset(run, first, this.owner.blockBytes);
          const checksums = checksumsOf(run, first, end - first);
          runs.push({ firstBlock: first, blocks: end - first, file: run.file, offset, checksums });
          first = end;
        }
      }
    }
    return runs;
  }

  #piece(run: BlockRun, first: number, blocks: number): PlannedPiece {
    const { matrix, target, blockBytes } = this.owner;
    const skipped = (this.part * BLOCKS_PER_EXPERT + first) * blockBytes;
    const length = Math.min(blocks * blockBytes, matrix.bytes - skipped);
    const [start, end] = [target.offset + skipped, target.offset + skipped + length];
    // A direct read needs whole pages. Around a piece of a released shard every copy has the same bytes, so those may be
    // read twice. Around a piece of any other copy there may be anything.
    const isShard = run.checksums === undefined;
    const roomOffset = isShard || skipped === 0 ? start - (start % ALIGNMENT) : start;
    const roomEnd = isShard || skipped + length === matrix.bytes ? roundUp(end, ALIGNMENT) : end;
    return {
      file: run.file,
      offset: blockOffset(run, first, blockBytes),
      length,
      at: start - roomOffset,
      blockBytes,
      checksums: checksumsOf(run, first, blocks),
      scaleBase: -1,
      storedBytes: Array.from({ length: blocks }, (_, block) => Math.min(blockBytes, length - block * blockBytes)),
      slab: target.memory,
      roomOffset,
      roomBytes: roomEnd - roomOffset,
      first,
      blocks,
    };
  }
}
