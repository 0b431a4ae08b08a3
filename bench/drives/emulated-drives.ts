// Drives of given rates and 0.1 ms of latency, behind the production supply, dispatcher and drive threads.
import type { ExpertSources } from '../../drive-workers/expert-supply.js';
import { blockOffset } from '../../drive-workers/holder.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { driveSources } from '../../drive-workers/supply.js';
import { BLOCKS_PER_EXPERT, type ExpertGeometry } from '../../model/expert-geometry.js';
import type { Layout } from '../../placement/planner/plan.js';
import { aliasedHolder, type ExpertFile } from './aliased-experts.js';

export interface EmulatedRig {
  readonly geometry: ExpertGeometry;
  readonly layout: Layout;
  /** Bytes a second, one per drive of the layout. */
  readonly rates: readonly number[];
  /** Adds a measured drive's slow reads and its cost for each read: see latency-tail.ts. */
  readonly latencyTail?: boolean;
}

/** Real bytes are read from `experts`, which should lie in tmpfs, and each read then waits for its modelled time. */
export function pacedSources(
  { geometry, layout, rates, latencyTail }: EmulatedRig,
  experts: ExpertFile,
): ExpertSources {
  const drives = rates.map((rate, drive) => ({
    path: `emulated-${drive + 1}`,
    holder: aliasedHolder(geometry, layout, drive, experts),
    limit: rate,
    thread: { module: 'bench/drives/emulated-drive-thread.js', settings: latencyTail ? 7919 * (drive + 1) : undefined },
  }));
  return driveSources(geometry, drives);
}

/** Fills by reading, which runs on many threads: copying into shared memory from JavaScript is ten times slower. */
async function fillSlots(slabs: readonly Uint8Array[], slotBytes: number, file: string, bytes: number): Promise<void> {
  const readers = [new RangeReader(), new RangeReader()];
  const slots = slabs.flatMap((slab) =>
    Array.from({ length: Math.floor(slab.length / slotBytes) }, (_, at) =>
      slab.subarray(at * slotBytes).subarray(0, bytes),
    ),
  );
  try {
    await Promise.all(slots.map((slot, at) => readers[at % readers.length].read(file, 0, bytes, slot)));
  } finally {
    for (const reader of readers) reader.close();
  }
}

/**
 * No bytes move: every slot holds the first of `experts` from the start, packed if they are. A read waits for its
 * modelled time, and its blocks are then really checked against their checksums, and really decoded.
 * Packed experts that do not stay packed in their slots cannot be laid down in advance, so their bytes do move.
 */
export function timedSources(rig: EmulatedRig, experts: ExpertFile): ExpertSources {
  const first = { ...experts.experts[0], file: '' };
  const timed = pacedSources(rig, { ...experts, file: '', experts: [first] });
  const storedBytes = blockOffset(first, BLOCKS_PER_EXPERT, rig.geometry.blockBytes);
  const movesBytes = (uploads: boolean): boolean =>
    first.packedBytes !== undefined && timed.memoryFor(uploads).extraBytes === 0;
  const paced = pacedSources(rig, experts);
  return {
    ...timed,
    memoryFor: (uploads) => (movesBytes(uploads) ? paced : timed).memoryFor(uploads),
    async start(options) {
      const { keepsPacked = false } = options;
      if (movesBytes(keepsPacked)) return paced.start(options);
      const supply = await timed.start(options);
      const { slotBytes } = timed.memoryFor(keepsPacked);
      await fillSlots(supply.slabs, slotBytes, experts.file, storedBytes).catch(async (error: unknown) => {
        await supply.close();
        throw error;
      });
      return {
        ...supply,
        async useElasticSlabs(count) {
          const filled = supply.slabs.length;
          await supply.useElasticSlabs(count);
          await fillSlots(supply.slabs.slice(filled), slotBytes, experts.file, storedBytes);
        },
      };
    },
  };
}
