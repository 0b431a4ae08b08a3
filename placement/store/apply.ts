// Makes the drives hold what a plan says, by copying only the blocks that they lack.
import type { Drive } from '../../drive-workers/holder.js';
import { driveSources } from '../../drive-workers/supply.js';
import { UserError } from '../../support/errors.js';
import { sum } from '../../support/units.js';
import { openSources, type SourceOptions } from './apply-sources.js';
import { ALL_BLOCKS, countOf, unionOf } from '../planner/block-set.js';
import { everyExpert, type Plan } from '../planner/plan.js';
import { refuseOtherPlan } from './open.js';
import { PlacementWriter, type OnProgress } from './placement-writer.js';
import type { Holdings } from './room-check.js';
import { heldBy } from '../planner/survey.js';

const EXPERTS_IN_FLIGHT = 8;
const SLAB_BYTES = 2 ** 30;

export interface ApplyOptions extends SourceOptions {
  /** Stored blocks to rewrite. It makes this a repair, which restores all that it can and tidies nothing away. */
  readonly damaged?: Holdings;
  readonly onCopying?: OnProgress;
  readonly onCompacting?: OnProgress;
}

export interface Applied {
  readonly experts: number;
  readonly copiedBytes: number;
  /** The size of the files that were rewritten within their drives, to drop or recode blocks. */
  readonly rewrittenBytes: number;
}

interface Task {
  readonly layer: number;
  readonly expert: number;
  readonly bytes: number;
}

const NO_DAMAGE: Holdings = () => 0n;

function findTasks(plan: Plan, writer: PlacementWriter, damaged: Holdings): Task[] {
  return [...everyExpert(plan.geometry)].flatMap(([layer, expert]) => {
    const bad = sum(plan.drives.map((_, drive) => countOf(damaged(drive, layer, expert))));
    const blocks = writer.missingBlocks(layer, expert) + bad;
    return blocks === 0 ? [] : { layer, expert, bytes: blocks * plan.geometry.blockBytes };
  });
}

async function copyExperts(
  plan: Plan,
  writer: PlacementWriter,
  sources: readonly Drive[],
  tasks: readonly Task[],
  { damaged = NO_DAMAGE, onCopying, onWarning }: ApplyOptions,
): Promise<number> {
  if (tasks.length === 0) return 0;
  const { geometry } = plan;
  const supply = await driveSources(geometry, sources).start({
    slots: EXPERTS_IN_FLIGHT,
    maxSlabBytes: SLAB_BYTES,
    onWarning,
    onRead: () => undefined,
  });
  const total = sum(tasks.map(({ bytes }) => bytes));
  const queue = tasks.toReversed();
  let [done, written] = [0, 0];
  const copy = async ({ layer, expert, bytes }: Task): Promise<void> => {
    const read = supply.read(layer, expert, 'demand');
    try {
      const pieces = (await read.landed).map(({ slab, offset, blocks }) =>
        supply.slabs[slab].subarray(offset, offset + blocks * geometry.blockBytes),
      );
      const stored = await writer.complete(layer, expert, pieces, (drive) => damaged(drive, layer, expert));
      written += stored;
      onCopying?.((done += bytes), total);
    } catch (error) {
      queue.length = 0;
      throw error;
    } finally {
      read.release();
    }
  };
  onCopying?.(0, total);
  const lanes = Array.from({ length: EXPERTS_IN_FLIGHT }, async () => {
    for (let task = queue.pop(); task; task = queue.pop()) await copy(task);
  });
  await Promise.allSettled(lanes);
  await supply.close();
  await Promise.all(lanes);
  return written;
}

function lostError(lost: readonly Task[], sources: readonly Drive[]): UserError {
  const [{ layer, expert }] = lost;
  const others = lost.length > 1 ? ` and ${lost.length - 1} more` : '';
  const searched = sources.length > 0 ? ` on ${sources.map(({ path }) => path).join(', ')}` : '';
  return new UserError(
    `there is no sound copy of expert ${expert} of layer ${layer}${others}${searched}; ` +
      'name one with --from, or download the experts with "deltafin setup"',
  );
}

export async function applyPlan(plan: Plan, options: ApplyOptions): Promise<Applied> {
  const { checkpoint, damaged = NO_DAMAGE, onCompacting } = options;
  refuseOtherPlan(plan, checkpoint);
  const writer = await PlacementWriter.open(plan, { identity: checkpoint.identity }, onCompacting);
  try {
    const tasks = findTasks(plan, writer, damaged);
    const sources = tasks.length > 0 ? await openSources(plan, writer.mounts, damaged, options) : [];
    const isAvailable = ({ layer, expert }: Task): boolean =>
      unionOf(sources.map(({ holder }) => heldBy(holder, layer, expert))) === ALL_BLOCKS;
    const lost = tasks.filter((task) => !isAvailable(task));
    if (lost.length > 0 && !options.damaged) throw lostError(lost, sources);
    const copiedBytes = await copyExperts(
      plan,
      writer,
      sources,
      lost.length > 0 ? tasks.filter(isAvailable) : tasks,
      options,
    );
    if (lost.length > 0) throw lostError(lost, sources);
    const rewrittenBytes = options.damaged ? 0 : await writer.finish(checkpoint.identity, onCompacting);
    return { experts: tasks.length, copiedBytes, rewrittenBytes };
  } finally {
    await writer.close();
  }
}
