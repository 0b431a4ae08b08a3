// Writes all the stores of a plan from experts that may come in any order. Writing only ever adds: what the plan no
// longer wants is dropped by `settle`, one layer at a time, through the deletion gate.
import type { Drive, Holder } from '../../drive-workers/holder.js';
import { UserError } from '../../support/errors.js';
import { sum } from '../../support/units.js';
import { blocksOf, unionOf, type BlockSet } from '../planner/block-set.js';
import { everyExpert, plannedBlocks, routedLayers, type Plan } from '../planner/plan.js';
import { matchesChecksum, splitExpert, type Blocks, type Encoding } from './block-codec.js';
import { blocksOfRun, BlockReader } from './block-reader.js';
import { BlockSources } from './block-sources.js';
import { isSamePlace } from './copies.js';
import { DeletionGate, type PlannedCopy } from './deletion-gate.js';
import { encodingOf, holdsExcess, needsRewrite } from './layer-changes.js';
import { findMounts, type Mount } from './open.js';
import { refuseIfRead } from './readers.js';
import { restoreManifests } from './restore-manifest.js';
import { checkRoom } from './room-check.js';
import { StoreWriter } from './store-writer.js';
import { newManifest, storeFolderIn, type ExpectedModel } from './store.js';
import { allEnded } from './tasks.js';

export type OnProgress = (doneBytes: number, totalBytes: number) => void;

/**
 * A `download` stores experts as released, so that their shards can be hashed, and packs a layer when it settles.
 * A `repair` restores blocks, and rewrites no layer.
 */
export type Purpose = 'apply' | 'download' | 'repair';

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
    const writer = new PlacementWriter(plan, await findMounts(plan, expected), purpose);
    try {
      await writer.openStores(expected);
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
    await gate.pass(layer, this.rewrittenDrives(layer));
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

  /** Everything that can refuse the plan comes before the first store is created. */
  private async openStores(expected: ExpectedModel): Promise<void> {
    const { plan, mounts, stores, reader } = this;
    const layers = routedLayers(plan.geometry);
    const packsLater = this.purpose === 'download' && encodingOf(plan) === 'packed';
    const encoding: Encoding = packsLater ? 'raw' : encodingOf(plan);
    const locations = mounts.map(({ location }) => location);
    for (const [drive, { fault, store, location }] of mounts.entries()) {
      if (fault !== undefined) throw new UserError(fault);
      const twin = mounts
        .slice(0, drive)
        .find((other) => store && isSamePlace(other.store?.folder ?? '', store.folder));
      if (twin) throw new UserError(`drives ${twin.location} and ${location} are one folder`);
      if (store) stores.set(drive, await StoreWriter.open(store, false, encoding, reader));
    }
    const absent = [...plan.drives.keys()].filter((drive) => plan.drives[drive].kind === 'store' && !stores.has(drive));
    this.refuseUnmounted(absent);
    const rewritten = new Map(layers.map((layer) => [layer, this.rewrittenDrives(layer)]));
    const isRewritten = (drive: number, layer: number): boolean =>
      absent.includes(drive) ? packsLater : (rewritten.get(layer) ?? []).includes(drive);
    for (const [drive, { found }] of stores) {
      if (layers.some((layer) => isRewritten(drive, layer))) refuseIfRead(found.folder);
    }
    this.hasRoomForBoth = checkRoom({ plan, locations, stores, startsPacked: encoding === 'packed', isRewritten });

    for (const drive of absent) {
      const manifest = { ...newManifest(plan.drives[drive].id, expected), scale4: plan.scale4 };
      stores.set(
        drive,
        await StoreWriter.open({ folder: storeFolderIn(locations[drive]), manifest }, true, encoding, reader),
      );
    }
    const ids = [...stores.values()].map(({ found }) => found.manifest.id).sort();
    for (const store of stores.values()) {
      await store.update({ packed: store.hasPackedLayer || encodingOf(plan) === 'packed', peer_ids: ids });
    }
  }

  /** A store made under an empty mount point would vanish at the next mount, with the blocks that had moved to it. */
  private refuseUnmounted(absent: readonly number[]): void {
    const { plan, stores } = this;
    const knownIds = [...stores.values()].flatMap(({ found }) => found.manifest.peer_ids);
    const unmounted = absent.find((drive) => plan.drives[drive].hadStore ?? knownIds.includes(plan.drives[drive].id));
    if (unmounted === undefined) return;
    const drops = routedLayers(plan.geometry).some((layer) =>
      [...stores].some(([drive, store]) => holdsExcess(plan, drive, store, layer)),
    );
    if (!drops) return;
    throw new UserError(
      `drive ${this.mounts[unmounted].location} has lost its store, and the plan drops blocks from other drives; ` +
        'mount it, or plan again if it is gone for good',
    );
  }
}
