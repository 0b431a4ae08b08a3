// Drives of given rates and 0.1 ms of latency, behind the production supply, dispatcher and drive threads.
import type { ExpertSources } from '../../drive-workers/expert-supply.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { driveSources } from '../../drive-workers/supply.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import type { Layout } from '../../placement/planner/plan.js';
import { aliasedHolder, type ExpertFile } from './aliased-experts.js';

export interface EmulatedRig {
  readonly geometry: ExpertGeometry;
  readonly layout: Layout;
  /** Bytes a second, one per drive of the layout. */
  readonly rates: readonly number[];
}

/** Real bytes are read from `experts`, which should lie in tmpfs, and each read then waits for its modelled time. */
export function pacedSources({ geometry, layout, rates }: EmulatedRig, experts: ExpertFile): ExpertSources {
  const drives = rates.map((rate, drive) => ({
    path: `emulated-${drive + 1}`,
    holder: aliasedHolder(geometry, layout, drive, experts),
    limit: rate,
    thread: { module: 'bench/drives/emulated-drive-thread.js', settings: undefined },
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
 * No bytes move: every slot holds the first of `experts` from the start. A read waits for its modelled time, and its
 * blocks are then really checked against their checksums.
 */
export function timedSources(rig: EmulatedRig, experts: ExpertFile): ExpertSources {
  const sources = pacedSources(rig, { file: '', checksums: experts.checksums.slice(0, 1) });
  const { slotBytes } = sources;
  return {
    slotBytes,
    async start(options) {
      const supply = await sources.start(options);
      await fillSlots(supply.slabs, slotBytes, experts.file, rig.geometry.expertBytes).catch(async (error: unknown) => {
        await supply.close();
        throw error;
      });
      return supply;
    },
  };
}
