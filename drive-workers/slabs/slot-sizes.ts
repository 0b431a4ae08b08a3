// Chooses the size of the slots. Where experts stay packed it comes from a sample of them, so that one expert which packs
// badly, or one holder which is raw, does not make every slot large. Those get one of a few full-size slots instead.
import { BLOCKS_PER_EXPERT, type ExpertGeometry } from '../../model/expert-geometry.js';
import { sum } from '../../support/units.js';
import type { ExpertMemory } from '../expert-supply.js';
import { storedBlockBytes, type BlockRun, type Drive } from '../holder.js';
import { packedSlotBytes, SlotLayout } from './slot-layout.js';

const SAMPLED_EXPERTS = 512;
/** Sampled experts that are this much larger than 95% of them are left to the full-size slots. */
const OUTLIER = 1.02;
/** Room for experts that are a little larger than any in the sample. */
const MARGIN = 1.002;
/** If packed slots save less than this, all slots are full-size. */
const LEAST_SAVING = 0.03;

export interface SlotSizes extends ExpertMemory {
  readonly layout: SlotLayout;
  /** How many full-size slots stand beside the others; 0 when all are full-size. */
  readonly extraSlots: number;
}

/** The stored length of each block, if the packed ones among `runs` hold them all. */
export function packedLengths(runs: readonly BlockRun[], blockBytes: number): number[] | undefined {
  const lengths = new Array<number>(BLOCKS_PER_EXPERT).fill(0);
  for (const run of runs) {
    if (!run.packedBytes) continue;
    for (let block = run.firstBlock; block < run.firstBlock + run.blocks; block++) {
      lengths[block] = Math.max(lengths[block], storedBlockBytes(run, block, blockBytes));
    }
  }
  return lengths.includes(0) ? undefined : lengths;
}

/** The runs of experts that are spread evenly over the model. */
function sample({ firstLayer, layers, expertsPerLayer }: ExpertGeometry, drives: readonly Drive[]): BlockRun[][] {
  const experts = layers * expertsPerLayer;
  const count = Math.min(experts, SAMPLED_EXPERTS);
  return Array.from({ length: count }, (_, at) => {
    const index = Math.floor((at * experts) / count);
    const [layer, expert] = [firstLayer + Math.floor(index / expertsPerLayer), index % expertsPerLayer];
    return drives.flatMap(({ holder }) => holder.locate(layer, expert));
  });
}

/** The mean length of a block on the drive. */
export function meanBlockBytes(geometry: ExpertGeometry, drive: Drive): number {
  const { blockBytes } = geometry;
  const runs = drive.holder.packed ? sample(geometry, [drive]).flat() : [];
  const lengths = runs.flatMap((run) =>
    Array.from({ length: run.blocks }, (_, at) => storedBlockBytes(run, run.firstBlock + at, blockBytes)),
  );
  return lengths.length > 0 ? sum(lengths) / lengths.length : blockBytes;
}

function sampledSlotBytes(geometry: ExpertGeometry, drives: readonly Drive[]): number {
  const regular = drives.filter(({ reserve }) => !reserve);
  const sizes = sample(geometry, regular).map((runs) => {
    const lengths = runs.every(({ packedBytes }) => packedBytes) && packedLengths(runs, geometry.blockBytes);
    return lengths ? sum(lengths) : geometry.expertBytes;
  });
  const usual = sizes.toSorted((a, b) => a - b)[Math.floor(0.95 * (sizes.length - 1))];
  return packedSlotBytes(geometry, MARGIN * Math.max(...sizes.filter((size) => size <= OUTLIER * usual)));
}

export function slotSizes(geometry: ExpertGeometry, drives: readonly Drive[], uploads: boolean): SlotSizes {
  // A streaming install keeps the experts that it reads, and needs them raw for that.
  const keepsPacked =
    uploads && drives.some(({ holder }) => holder.packed) && !drives.some((drive) => drive.keep !== undefined);
  const layout = new SlotLayout(geometry.blockBytes, drives, keepsPacked);
  const { fullSlotBytes } = layout;
  const slotBytes = keepsPacked ? sampledSlotBytes(geometry, drives) : Infinity;
  if (slotBytes > (1 - LEAST_SAVING) * fullSlotBytes) {
    return { layout, keepsPacked, slotBytes: fullSlotBytes, extraSlots: 0, extraBytes: 0 };
  }
  // With one for each of a token's experts, decoding never has to wait for one.
  return {
    layout,
    keepsPacked,
    slotBytes,
    extraSlots: geometry.perToken,
    extraBytes: geometry.perToken * fullSlotBytes,
  };
}
