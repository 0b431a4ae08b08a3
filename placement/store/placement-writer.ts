// Writes all the stores of a plan from experts that may come in any order. Writing only ever adds: what the plan no
// longer wants is dropped by `settle`, one layer at a time, through the deletion gate.
import pLimit from 'p-limit';
import type { Drive, Holder } from '../../drive-workers/holder.js';
import { UserError } from '../../support/errors.js';
import { sum } from '../../support/units.js';
import { blocksOf, unionOf, type BlockSet } from '../planner/block-set.js';
import { everyExpert, plannedBlocks, routedLayers, type Plan } from '../planner/plan.js';
import { matchesChecksum, splitExpert, type Blocks } from './block-codec.js';
import { blocksOfRun, BlockReader } from './block-reader.js';
import { BlockSources } from './block-sources.js';
import { DeletionGate, type PlannedCopy } from './deletion-gate.js';
import { needsRewrite } from './layer-changes.js';
import { openStores, type Purpose } from './open-stores.js';
import { findMounts, type Mount } from './open.js';
import { restoreManifests } from './restore-manifest.js';
import type { StoreWriter } from './store-writer.js';
import type { ExpectedModel } from './store.js';
import { allEnded } from './tasks.js';

export type OnProgress = (doneBytes: number, totalBytes: number) => void;

/** The drives besides the plan's stores that blocks can be read from. */
export interface OtherDrives {
  readonly drives: readonly Drive[];
  /** The plan's own copies, by drive number. */
  readonly copies: ReadonlyMap<number, PlannedCopy>;
  /** Stores of the earlier layout that the plan leaves out. */
  readonly retired: readonly Holder[];
}

export class PlacementWriter {
  /** The writers by drive number. A drive that is an existing copy has none. */
  readonly stores = new Map<number, StoreWriter>();
  /** Whether the drives can hold the old layout and the new one together. */
  hasRoomForBoth = true;
  private readonly reader: BlockReader;
  private readonly settled = new Set<number>();
  /** The drives have spare room for one layer only. */
  private readonly oneLayerAtATime = pLimit(1);
  private others: OtherDrives = { drives: [], copies: new Map(), retired: [] };

  private constructor(
    private readonly plan: Plan,
    readonly mounts: readonly Mount[],
    private readonly purpose: Purpose,
  ) {
    this.reader = new BlockReader(plan.geometry);
  }

  /** A download knows only its `origin` at first, and gives the model's identity to `finish`. */
  static async open(
    plan: Plan,
    model: Omit<ExpectedModel, 'geometry'>,
    purpose: Purpose = 'apply',
  ): Promise<PlacementWriter> {
    const expected = { geometry: plan.geometry, ...model };
    await restoreManifests(plan, model);
    const mounts = await findMounts(plan, expected);
    const writer = new PlacementWriter(plan, mounts, purpose);
    try {
      const { reader, stores } = writer;
      writer.hasRoomForBoth = await openStores({ plan, mounts, purpose, reader, stores }, expected);
      return writer;
    } catch (error) {
      await writer.close();
      throw error;
    }
  }

  /** Adds drives to read from, and returns them together with the plan's stores. */
  readAlsoFrom(others: OtherDrives): BlockSources {
    this.others = others;
    return this.sources();
  }

  /** The blocks of this expert that a drive's store has yet to get. */
  missing(drive: number, layer: number, expert: number): BlockSet {
    const store = this.stores.get(drive);
    return store ? plannedBlocks(this.plan, drive, layer, expert) & ~store.held(layer, expert) : 0n;
  }

  has(layer: number, expert: number): boolean {
    return [...this.stores.keys()].every((drive) => this.missing(drive, layer, expert) === 0n);
  }

  /** Whether `write` would change no stored value, and leave these very bytes to be read back. */
  takesUnchanged(layer: number, expert: number, bytes: Uint8Array): boolean {
    const blocks = splitExpert(bytes, this.plan.geometry.blockBytes);
    const isUnchanged = (store: StoreWriter): boolean =>
      !store.layer(layer).index.header.isPacked &&
      store
        .locate(layer, expert)
        .every((run) =>
          blocksOf(blocksOfRun(run)).every((block) => matchesChecksum(run, block, blocks.get(block) ?? bytes)),
        );
    return [...this.stores.values()].every(isUnchanged);
  }

  /** Stores a whole expert, in place of whatever is stored of it. */
  async write(layer: number, expert: number, bytes: Uint8Array): Promise<void> {
    const held = (drive: number): BlockSet => this.stores.get(drive)?.held(layer, expert) ?? 0n;
    await this.restore(layer, expert, splitExpert(bytes, this.plan.geometry.blockBytes), held);
  }

  /** Writes those of `blocks` that a store is missing or has `damaged`, and returns the bytes written. */
  async restore(layer: number, expert: number, blocks: Blocks, damaged: (drive: number) => BlockSet): Promise<number> {
    const writes = [...this.stores].map(([drive, store]) =>
      store.write(layer, expert, blocks, this.missing(drive, layer, expert) | damaged(drive)),
    );
    return sum(await allEnded(writes));
  }

  /** Copies the blocks that one store is missing from the others, if between them they hold all of those. */
  async completeFromStores(layer: number, expert: number): Promise<void> {
    const missing = unionOf([...this.stores.keys()].map((drive) => this.missing(drive, layer, expert)));
    const sources = this.sources();
    if (missing === 0n || (missing & ~sources.held(layer, expert)) !== 0n) return;
    await this.restore(layer, expert, await sources.read(layer, expert, missing), () => 0n);
  }

  async sync(): Promise<void> {
    await allEnded([...this.stores.values()].map((store) => store.sync()));
  }

  /** The size of the files that `settle` would rewrite. */
  bytesToRewrite(layer: number): number {
    return sum(this.rewrittenDrives(layer).map((drive) => this.stores.get(drive)?.layer(layer).bytes ?? 0));
  }

  /** Brings a layer that has all its blocks into the plan's shape and encoding. Nothing may write to it meanwhile. */
  async settle(layer: number): Promise<void> {
    if (this.settled.has(layer)) return;
    const { plan, stores, reader, others } = this;
    const gate = new DeletionGate({ plan, stores, reader, ...others, sources: this.sources() });
    await this.oneLayerAtATime(() => gate.pass(layer, this.rewrittenDrives(layer)));
    this.settled.add(layer);
  }

  /** Settles every layer, and records in each store that the plan is applied. */
  async finish(identity: string): Promise<void> {
    const { geometry, scale4, packExperts: packed = false } = this.plan;
    for (const [layer, expert] of everyExpert(geometry)) {
      if (!this.has(layer, expert)) throw new UserError(`expert ${expert} of layer ${layer} has not been stored`);
    }
    for (const layer of routedLayers(geometry)) await this.settle(layer);
    const peers = this.mounts.map(({ location }) => location);
    await this.sync();
    await allEnded([...this.stores.values()].map((store) => store.update({ model: identity, scale4, packed, peers })));
  }

  /** Tells each store of these drives and the plan's, so that a run of an earlier plan finds blocks that have moved. */
  async introducePeers(locations: readonly string[]): Promise<void> {
    const all = [...this.mounts.map(({ location }) => location), ...locations];
    const stores = [...this.stores.values()];
    await allEnded(
      stores.map((store) => store.update({ peers: [...new Set([...store.found.manifest.peers, ...all])] })),
    );
  }

  async close(): Promise<void> {
    const stores = [...this.stores.values()];
    this.stores.clear();
    this.reader.close();
    await allEnded(stores.map((store) => store.close()));
  }

  private sources(): BlockSources {
    const own = [...this.stores].map(([drive, holder]) => ({
      path: this.mounts[drive].location,
      holder,
      limit: this.plan.drives[drive].limit,
    }));
    return new BlockSources([...own, ...this.others.drives], this.reader, this.plan.geometry.blockBytes);
  }

  private rewrittenDrives(layer: number): number[] {
    if (this.purpose === 'repair' || this.settled.has(layer)) return [];
    return [...this.stores].flatMap(([drive, store]) => (needsRewrite(this.plan, drive, store, layer) ? drive : []));
  }
}
