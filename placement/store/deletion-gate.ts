// The one gate for every deletion of stored blocks. A layer is rewritten, and a data file removed, only after the
// copies that stay have been read from their drives in this run and have matched their checksums. Any doubt refuses.
import type { Holder } from '../../drive-workers/holder.js';
import { explainWriteFault } from '../../support/disk-space.js';
import { UserError } from '../../support/errors.js';
import { ALL_BLOCKS, unionOf, type BlockSet } from '../planner/block-set.js';
import { plannedBlocks, type Plan } from '../planner/plan.js';
import { heldBy, recordedRuns, type BlockReader } from './block-reader.js';
import type { BlockSources } from './block-sources.js';
import { encodingOf } from './layer-changes.js';
import { rewriteLayer } from './layer-rewrite.js';
import { findReader, refuseIfRead } from './readers.js';
import type { StoreWriter } from './store-writer.js';
import { allEnded, inLanes } from './tasks.js';

const EXPERTS_IN_FLIGHT = 4;

/** A plan's drive that is never written: its holder, or why it cannot be counted on. */
export type PlannedCopy = Holder | string;

export interface GateContext {
  readonly plan: Plan;
  /** Both by drive number. */
  readonly stores: ReadonlyMap<number, StoreWriter>;
  readonly copies: ReadonlyMap<number, PlannedCopy>;
  /** Stores that the plan leaves out. They are not touched, but their owner will take them to be spare. */
  readonly retired: readonly Holder[];
  /** Where a copy that stays is mended from, if it proves to be damaged. */
  readonly sources: BlockSources;
  readonly reader: BlockReader;
}

export class DeletionGate {
  constructor(private readonly context: GateContext) {}

  /** Rewrites the layer as the plan has it on the `rewritten` drives, and removes the data files that are obsolete. */
  async pass(layer: number, rewritten: readonly number[]): Promise<void> {
    const { plan, stores, retired, reader } = this.context;
    const changing = [...stores].filter(([drive]) => rewritten.includes(drive));
    const writers = [...stores.values()];
    // Nobody knows which blocks lie in bytes that no index names, so those go only when the whole layer is sound.
    const losesUnknownBytes =
      writers.some((store) => store.layer(layer).otherFiles.length > 0) ||
      changing.some(([, store]) => store.layer(layer).hasUnindexedBytes);
    if (changing.length === 0 && !losesUnknownBytes && retired.length === 0) return;

    await allEnded(writers.map((store) => store.sync()));
    await inLanes(EXPERTS_IN_FLIGHT, Array(plan.geometry.expertsPerLayer).keys(), (expert) => {
      const atRisk = unionOf([
        ...changing.map(([drive, store]) => store.held(layer, expert) & ~plannedBlocks(plan, drive, layer, expert)),
        ...retired.map((holder) => heldBy(holder, layer, expert)),
      ]);
      return this.prove(layer, expert, losesUnknownBytes ? ALL_BLOCKS : atRisk, rewritten);
    });

    const rewrites = changing.map(async ([drive, store]) => {
      const [writer, { folder }] = [store.layer(layer), store.found];
      const keep = (expert: number): BlockSet => plannedBlocks(plan, drive, layer, expert);
      const rewrite = { generation: writer.nextGeneration, encoding: encodingOf(plan), keep };
      refuseIfRead(folder);
      // The rewrite runs beside the store's other writes, so a download goes on while a layer is packed.
      const next = await rewriteLayer(store.found, writer.index, rewrite, reader).catch((error: unknown) => {
        throw explainWriteFault(error, folder);
      });
      await store.run(() => writer.switchTo(next));
    });
    await allEnded(rewrites);
    // An engine that started meanwhile may have read the old index, so its files wait for a later run.
    const unread = writers.filter(
      (store) => store.layer(layer).otherFiles.length > 0 && !findReader(store.found.folder),
    );
    await allEnded(unread.map((store) => store.run(() => store.layer(layer).removeOtherFiles())));
  }

  /** Throws unless every block `atRisk` has a sound copy that stays, and the `rewritten` drives keep only sound ones. */
  private async prove(layer: number, expert: number, atRisk: BlockSet, rewritten: readonly number[]): Promise<void> {
    const { plan, stores } = this.context;
    const sound = await allEnded(
      [...stores].map(([drive, store]) => {
        const staying = store.held(layer, expert) & plannedBlocks(plan, drive, layer, expert);
        return this.checkOrMend(store, layer, expert, rewritten.includes(drive) ? staying : staying & atRisk);
      }),
    );
    await this.proveOnCopies(layer, expert, atRisk & ~unionOf(sound));
  }

  private async checkOrMend(store: StoreWriter, layer: number, expert: number, blocks: BlockSet): Promise<BlockSet> {
    const { reader, sources } = this.context;
    const damaged = blocks & ~(await reader.check(store.locate(layer, expert), blocks));
    if (damaged === 0n) return blocks;
    await store.write(layer, expert, await sources.read(layer, expert, damaged), damaged);
    await store.sync();
    if ((await reader.check(store.locate(layer, expert), damaged)) === damaged) return blocks;
    throw sources.lostError([[layer, expert]]);
  }

  private async proveOnCopies(layer: number, expert: number, unproven: BlockSet): Promise<void> {
    if (unproven === 0n) return;
    const { plan, copies, sources, reader } = this.context;
    const holders = sources.drives.map(({ holder }) => holder);
    const recorded = recordedRuns(holders, layer, expert);
    let doubt: string | undefined;
    for (const [drive, { kind, location }] of plan.drives.entries()) {
      const asked = kind === 'copy' ? unproven & plannedBlocks(plan, drive, layer, expert) : 0n;
      if (asked === 0n) continue;
      const copy = copies.get(drive) ?? 'only "deltafin placement apply" reads it';
      const sound = typeof copy === 'string' ? 0n : await reader.check(copy.locate(layer, expert), asked, recorded);
      unproven &= ~sound;
      if (sound !== asked)
        doubt = `${location} (${typeof copy === 'string' ? copy : 'it is missing or damaged there'})`;
    }
    if (unproven === 0n) return;
    if (doubt === undefined) throw sources.lostError([[layer, expert]]);
    throw new UserError(
      `the plan leaves expert ${expert} of layer ${layer} to drive ${doubt}, so its other copies were kept; ` +
        'restore that drive, or plan without it',
    );
  }
}
