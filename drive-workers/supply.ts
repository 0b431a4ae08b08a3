// Implements ExpertSupply, by joining the slots, the reads of experts and of the spine, and the loop that runs them.
import type { ExpertGeometry } from '../model/expert-geometry.js';
import { startThread, type StartWorker } from './drive-link.js';
import { ExpertReads } from './expert-reads.js';
import type { ExpertSources, ExpertSupply, ExpertSupplyOptions } from './expert-supply.js';
import type { Drive } from './holder.js';
import { ReadLoop } from './read-loop.js';
import { ExpertSlots } from './slabs/expert-slots.js';
import { slotSizes } from './slabs/slot-sizes.js';
import { ioAddon } from './sources/io-addon.js';
import { placeSpineCopies } from './spine/copies.js';
import { SpineReads } from './spine/spine-reads.js';
import { Unreadable } from './unreadable.js';

/** Memory that a blocked read may still write to, which must therefore outlive its supply. */
const abandonedMemory: Uint8Array[] = [];

async function startSupply(
  geometry: ExpertGeometry,
  expertDrives: readonly Drive[],
  startWorker: StartWorker,
  options: ExpertSupplyOptions,
): Promise<ExpertSupply> {
  const { drives, holders } = await placeSpineCopies(expertDrives, options.spine ?? []);
  const sizes = slotSizes(geometry, expertDrives, options.keepsPacked ?? false);
  const slots = new ExpertSlots(geometry, expertDrives, sizes, options);
  const { slabs } = slots;
  const unreadable = new Unreadable();
  const beforeDispatch = (): boolean => experts.beforeDispatch();
  const loop = new ReadLoop({ ...options, geometry, drives, slabs, startWorker, beforeDispatch });
  const spine = new SpineReads({
    loop,
    holders,
    unreadable,
    blockBytes: geometry.blockBytes,
    firstMemory: slabs.length,
  });
  const experts: ExpertReads = new ExpertReads({
    ...{ geometry, drives, slots, loop },
    onWarning: options.onWarning,
    onFailure: (error, layer, expert) =>
      unreadable.note(error, () => {
        const read = experts.read(layer, expert, 'prefetch');
        return read.landed.finally(() => read.release());
      }),
  });

  async function stop(): Promise<void> {
    unreadable.close();
    const [isQuiet] = await Promise.all([loop.close(), ...experts.keeping]);
    const streamingBuffers = spine.close();
    if (isQuiet) for (const slab of slabs) ioAddon().dropPages(slab);
    else abandonedMemory.push(...slabs, ...streamingBuffers);
  }
  let stopped: Promise<void> | undefined;

  await loop.driveSet.ready().catch(async (error: unknown) => {
    await stop();
    throw error;
  });
  return {
    slabs: slots.slabsInUse,
    useElasticSlabs(count) {
      slots.useElasticSlabs(count);
      return Promise.resolve();
    },
    packedSlotBytes: slots.extra && sizes.slotBytes,
    borrowSlot: () => experts.borrowSlot(),
    read: (layer, expert, priority) => experts.read(layer, expert, priority),
    share: (memory) => spine.share(memory),
    unshare: (memory) => spine.unshare(memory),
    readSpine: (matrix, target, priority) => spine.read(matrix, target, priority),
    checkAllReads: () => loop.driveSet.deferredChecksums.turnOff(),
    freeSlots: () => slots.main.available,
    mayRunShort: (reads) => reads > (slots.extra?.usable ?? Infinity),
    problem: () => unreadable.problem,
    // A drive that has only the spine is of no interest until the spine is read from it.
    drives: () =>
      loop.driveSet.status().filter(({ reads, errors }, at) => at < expertDrives.length || reads + errors > 0),
    close: () => (stopped ??= stop()),
  };
}

export function driveSources(
  geometry: ExpertGeometry,
  drives: readonly Drive[],
  startWorker: StartWorker = startThread,
): ExpertSources {
  return {
    paths: drives.map(({ path }) => path),
    slotBytes: slotSizes(geometry, drives, false).slotBytes,
    memoryFor(uploads) {
      const { slotBytes, extraBytes, keepsPacked } = slotSizes(geometry, drives, uploads);
      return { slotBytes, extraBytes, keepsPacked };
    },
    start: (options) => startSupply(geometry, drives, startWorker, options),
  };
}
