// Makes the drives hold what a plan says: copies the blocks that they lack, then drops or recodes layer by layer.
import { UserError } from '../../support/errors.js';
import { sum } from '../../support/units.js';
import { countOf, unionOf, type BlockSet } from '../planner/block-set.js';
import { everyExpert, routedLayers, type Plan } from '../planner/plan.js';
import { openOtherDrives, type SourceOptions } from './apply-sources.js';
import { numbersOf } from './block-reader.js';
import type { BlockSources, ExpertId } from './block-sources.js';
import { refuseOtherPlan } from './open.js';
import { PlacementWriter, type OnProgress } from './placement-writer.js';
import { inLanes } from './tasks.js';

const EXPERTS_IN_FLIGHT = 8;

export type DamagedBlocks = (drive: number, layer: number, expert: number) => BlockSet;

export interface ApplyOptions extends SourceOptions {
  /** Stored blocks to write again. It makes this a repair, which restores all that it can and drops no block. */
  readonly damaged?: DamagedBlocks;
  readonly onCopying?: OnProgress;
  readonly onCompacting?: OnProgress;
}

export interface Applied {
  readonly experts: number;
  readonly copiedBytes: number;
  /** The size of the files that were rewritten within their drives, to drop or recode blocks. */
  readonly rewrittenBytes: number;
}

/** An expert that some store lacks blocks of. */
interface CopyTask {
  readonly id: ExpertId;
  readonly blocks: BlockSet;
  /** The raw size of what is to be written, all copies counted. */
  readonly bytes: number;
}

class Copier {
  readonly tasks: CopyTask[];
  /** The experts that could not be completed. */
  readonly lost: ExpertId[] = [];
  writtenBytes = 0;
  private doneBytes = 0;
  private readonly totalBytes: number;

  constructor(
    { geometry }: Plan,
    private readonly writer: PlacementWriter,
    private readonly sources: BlockSources,
    private readonly options: ApplyOptions,
  ) {
    this.tasks = [...everyExpert(geometry)].flatMap((id) => {
      const sets = [...writer.stores.keys()].map((drive) => writer.missing(drive, ...id) | this.damaged(drive, id));
      const bytes = sum(sets.map(countOf)) * geometry.blockBytes;
      return bytes === 0 ? [] : { id, blocks: unionOf(sets), bytes };
    });
    this.totalBytes = sum(this.tasks.map(({ bytes }) => bytes));
  }

  /** Refuses at once if some block is on no drive at all. */
  refuseUnheld(): void {
    const unheld = this.tasks.filter(({ id, blocks }) => (blocks & ~this.sources.held(...id)) !== 0n);
    if (unheld.length > 0) throw this.sources.lostError(unheld.map(({ id }) => id));
  }

  /** Copies all that has a sound copy, and notes the rest as `lost`. */
  copy(layer: number): Promise<void> {
    const tasks = this.tasks.filter(({ id }) => id[0] === layer);
    return inLanes(EXPERTS_IN_FLIGHT, tasks, async ({ id, blocks: wanted, bytes }) => {
      const blocks = await this.sources.read(...id, wanted);
      const written = await this.writer.restore(...id, blocks, (drive) => this.damaged(drive, id));
      this.writtenBytes += written;
      if (numbersOf(blocks) !== wanted) this.lost.push(id);
      this.options.onCopying?.((this.doneBytes += bytes), this.totalBytes);
    });
  }

  refuseLost(): void {
    if (this.lost.length > 0) throw this.sources.lostError(this.lost.sort((a, b) => a[0] - b[0] || a[1] - b[1]));
  }

  private damaged(drive: number, id: ExpertId): BlockSet {
    return (this.options.damaged?.(drive, ...id) ?? 0n) & (this.writer.stores.get(drive)?.held(...id) ?? 0n);
  }
}

async function repair(plan: Plan, writer: PlacementWriter, copier: Copier): Promise<void> {
  for (const layer of routedLayers(plan.geometry)) {
    await copier.copy(layer);
    // Settling only frees the files that lost their index. Where the gate refuses that, they stay.
    await writer.settle(layer).catch((error: unknown) => {
      if (!(error instanceof UserError)) throw error;
    });
  }
  copier.refuseLost();
}

/** Returns the size of the files that it rewrote. */
async function apply(plan: Plan, writer: PlacementWriter, copier: Copier, options: ApplyOptions): Promise<number> {
  const layers = routedLayers(plan.geometry);
  const { hasRoomForBoth } = writer;
  const copy = async (layer: number): Promise<void> => {
    await copier.copy(layer);
    copier.refuseLost();
  };
  copier.refuseUnheld();
  await writer.introducePeers(options.previous ?? []);
  if (hasRoomForBoth) for (const layer of layers) await copy(layer);
  const sizes = layers.map((layer) => writer.bytesToRewrite(layer));
  for (const [at, layer] of layers.entries()) {
    if (!hasRoomForBoth) await copy(layer);
    await writer.settle(layer);
    if (sizes[at] > 0) options.onCompacting?.(sum(sizes.slice(0, at + 1)), sum(sizes));
  }
  await writer.finish(options.checkpoint.identity);
  return sum(sizes);
}

export async function applyPlan(plan: Plan, options: ApplyOptions): Promise<Applied> {
  const { checkpoint, damaged } = options;
  refuseOtherPlan(plan, checkpoint);
  const writer = await PlacementWriter.open(plan, { identity: checkpoint.identity }, damaged ? 'repair' : 'apply');
  try {
    const others = await openOtherDrives(plan, writer.mounts, options);
    const sources = writer.readAlsoFrom(damaged ? { ...others, retired: [] } : others);
    const copier = new Copier(plan, writer, sources, options);
    if (damaged) await repair(plan, writer, copier);
    const rewrittenBytes = damaged ? 0 : await apply(plan, writer, copier, options);
    return { experts: copier.tasks.length, copiedBytes: copier.writtenBytes, rewrittenBytes };
  } finally {
    await writer.close();
  }
}
