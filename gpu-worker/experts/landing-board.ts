// Shared memory through which the coordinator tells a blocked GPU worker that an expert is ready, or to give up.
import type { LandedPiece } from '../../drive-workers/expert-supply.js';
import { ioAddon } from '../../drive-workers/sources/io-addon.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';

export interface Landing {
  /** An index into the layer's jobs. */
  readonly job: number;
  /** Empty when the expert is already in device memory, or all of it has been posted in parts. */
  readonly pieces: readonly LandedPiece[];
  /** Makes it a part of the expert, which can be uploaded but not yet run: the block at which `pieces` start. */
  readonly partFrom?: number;
  /** Per block of the whole expert, the CRC32C that the device is to check, or 0. */
  readonly checksums?: Uint32Array;
}

/** How many of a layer's experts may be posted in parts. */
export const EXPERTS_IN_PARTS = 2;

const CANCELLED = -1;
const WHOLE = BLOCKS_PER_EXPERT;
/** A record: job, `partFrom`, the number of pieces and whether there are checksums; the pieces; the checksums. */
const HEAD_WORDS = 4;
const CHECKSUMS_AT = HEAD_WORDS + 3 * BLOCKS_PER_EXPERT;
const RECORD_WORDS = CHECKSUMS_AT + BLOCKS_PER_EXPERT;

export class LandingBoard {
  private readonly count: Int32Array;
  private readonly records: Uint32Array;

  constructor(readonly memory: Uint8Array) {
    this.count = new Int32Array(memory.buffer, 0, 1);
    this.records = new Uint32Array(memory.buffer, 4);
  }

  static create(expertsPerLayer: number): LandingBoard {
    const records = expertsPerLayer + EXPERTS_IN_PARTS * BLOCKS_PER_EXPERT;
    return new LandingBoard(new Uint8Array(new SharedArrayBuffer(4 + 4 * RECORD_WORDS * records)));
  }

  /** Only while the worker is not reading. */
  clear(): void {
    Atomics.store(this.count, 0, 0);
  }

  post({ job, pieces, partFrom = WHOLE, checksums }: Landing): void {
    const posted = Atomics.load(this.count, 0);
    if (posted === CANCELLED) return;
    const words = pieces.flatMap(({ slab, offset, blocks }) => [slab, offset, blocks]);
    this.records.set([job, partFrom, pieces.length, checksums ? 1 : 0, ...words], posted * RECORD_WORDS);
    if (checksums) this.records.set(checksums, posted * RECORD_WORDS + CHECKSUMS_AT);
    this.publish(posted + 1);
  }

  cancel(): void {
    this.publish(CANCELLED);
  }

  /** Up to `limit` landings after the first `seen`. Throws once cancelled. */
  take(seen: number, limit: number): Landing[] {
    const posted = Atomics.load(this.count, 0);
    if (posted === CANCELLED) throw new Error('the pass was cancelled');
    const landings: Landing[] = [];
    for (let at = seen; at < Math.min(seen + limit, posted); at++) landings.push(this.record(at * RECORD_WORDS));
    return landings;
  }

  waitBeyond(seen: number, spinMs: number): void {
    const sleepAt = performance.now() + spinMs;
    while (Atomics.load(this.count, 0) === seen && performance.now() < sleepAt) ioAddon().yieldCore();
    Atomics.wait(this.count, 0, seen);
  }

  private record(start: number): Landing {
    const { records } = this;
    const pieces: LandedPiece[] = [];
    for (let at = start + HEAD_WORDS; pieces.length < records[start + 2]; at += 3) {
      pieces.push({ slab: records[at], offset: records[at + 1], blocks: records[at + 2] });
    }
    return {
      job: records[start],
      pieces,
      partFrom: records[start + 1] === WHOLE ? undefined : records[start + 1],
      checksums: records[start + 3] ? records.subarray(start + CHECKSUMS_AT, start + RECORD_WORDS) : undefined,
    };
  }

  private publish(count: number): void {
    Atomics.store(this.count, 0, count);
    Atomics.notify(this.count, 0);
  }
}
