// Writes all the stores of a plan from whole experts, which may come in any order. Blocks that the plan no longer
// wants are dropped only at the end, so the old layout stays readable until the new one is whole.
import { UserError } from '../../support/errors.js';
import { sum } from '../../support/units.js';
import { blocksOf, countOf, type BlockSet } from '../planner/block-set.js';
import { everyExpert, plannedBlocks, routedLayers, type Plan } from '../planner/plan.js';
import { encodeExpert, type EncodedExpert } from './extent.js';
import type { Extent } from './layer-index.js';
import { findMounts, type Mount } from './open.js';
import { restoreManifests } from './restore-manifest.js';
import { checkRoom, keptUntilComplete, type Holdings } from './room-check.js';
import { StoreWriter } from './store-writer.js';
import { Store, type ExpectedModel } from './store.js';

export type OnProgress = (doneBytes: number, totalBytes: number) => void;

/** Waits for all, so that no write is still running when a failure is reported. */
async function allEnded<Result>(tasks: readonly Promise<Result>[]): Promise<Result[]> {
  await Promise.allSettled(tasks);
  return Promise.all(tasks);
}

export class PlacementWriter {
  /** The writers by drive number. A drive that is an existing copy has none. */
  private readonly stores = new Map<number, StoreWriter>();

  private constructor(
    private readonly plan: Plan,
    readonly mounts: readonly Mount[],
  ) {}

  /** A download knows only its `origin` at first, and gives the model's identity to `finish`. */
  static async open(
    plan: Plan,
    model: Omit<ExpectedModel, 'geometry'>,
    onCompacting?: OnProgress,
  ): Promise<PlacementWriter> {
    const { geometry, scale4 } = plan;
    await restoreManifests(plan, model);
    const mounts = await findMounts(plan, { geometry, ...model });
    for (const { fault } of mounts) if (fault !== undefined) throw new UserError(fault);
    const found = await Promise.all(mounts.map(async ({ store }) => store && Store.open(store)));
    const crowded = checkRoom(plan, mounts, (drive, layer, expert) => found[drive]?.held(layer, expert) ?? 0n);
    const writer = new PlacementWriter(plan, mounts);
    try {
      for (const [drive, { kind, id }] of plan.drives.entries()) {
        if (kind === 'copy') continue;
        const manifest = { id, model: model.identity, origin: model.origin, geometry, scale4, peers: [] };
        writer.stores.set(drive, await StoreWriter.open(mounts[drive].location, mounts[drive].store, manifest));
      }
      await writer.tidy(crowded, (...place) => keptUntilComplete(plan, writer.held, ...place), onCompacting);
      return writer;
    } catch (error) {
      await writer.close();
      throw error;
    }
  }

  readonly held: Holdings = (drive, layer, expert) => this.stores.get(drive)?.index(layer).held(expert) ?? 0n;

  /** The blocks of this expert that the stores have yet to get, all copies counted. */
  missingBlocks(layer: number, expert: number): number {
    const missing = [...this.stores.keys()].map(
      (drive) => plannedBlocks(this.plan, drive, layer, expert) & ~this.held(drive, layer, expert),
    );
    return sum(missing.map(countOf));
  }

  has(layer: number, expert: number): boolean {
    return this.missingBlocks(layer, expert) === 0;
  }

  /** Replaces whatever is stored of this expert. */
  async write(layer: number, expert: number, bytes: Uint8Array): Promise<void> {
    await this.store(layer, expert, this.encode([bytes]), () => true);
  }

  /** Writes only what is missing or `damaged`, and only if `pieces` agree with every checksum on record. */
  async complete(
    layer: number,
    expert: number,
    pieces: readonly Uint8Array[],
    damaged: (drive: number) => BlockSet,
  ): Promise<number> {
    const encoded = this.encode(pieces);
    const agrees = ({ blocks, checksums }: Extent): boolean =>
      blocksOf(blocks).every((block) => checksums[block] === encoded.checksums[block]);
    for (const [drive, store] of this.stores) {
      if (store.index(layer).extents(expert).every(agrees)) continue;
      throw new UserError(
        `the source of expert ${expert} of layer ${layer} does not match the checksums on drive ` +
          `${this.mounts[drive].location}; check the model with "deltafin doctor --deep"`,
      );
    }
    return this.store(layer, expert, encoded, (drive, { blocks }) => (blocks & damaged(drive)) !== 0n);
  }

  async checkpoint(): Promise<void> {
    await allEnded([...this.stores.values()].map((store) => store.sync()));
  }

  /** Drops what the plan does not want, and returns the size of the files that this had to rewrite. */
  async finish(identity: string, onCompacting?: OnProgress): Promise<number> {
    const { plan } = this;
    for (const [layer, expert] of everyExpert(plan.geometry)) {
      if (!this.has(layer, expert)) throw new UserError(`expert ${expert} of layer ${layer} has not been stored`);
    }
    await this.checkpoint();
    const rewritten = await this.tidy(
      [...this.stores.keys()],
      (...place) => plannedBlocks(plan, ...place),
      onCompacting,
    );
    const peers = this.mounts.map(({ location }) => location);
    await allEnded(
      [...this.stores.values()].map((store) => store.update({ model: identity, scale4: plan.scale4, peers })),
    );
    return rewritten;
  }

  async close(): Promise<void> {
    const stores = [...this.stores.values()];
    this.stores.clear();
    await allEnded(stores.map((store) => store.close()));
  }

  private encode(pieces: readonly Uint8Array[]): EncodedExpert {
    return encodeExpert(pieces, this.plan.geometry.blockBytes, this.plan.scale4);
  }

  private async store(
    layer: number,
    expert: number,
    encoded: EncodedExpert,
    isStale: (drive: number, extent: Extent) => boolean,
  ): Promise<number> {
    const writes = [...this.stores].map(([drive, store]) => {
      const wanted = plannedBlocks(this.plan, drive, layer, expert);
      return store.write(layer, expert, encoded, wanted, (extent) => isStale(drive, extent));
    });
    return sum(await allEnded(writes));
  }

  /** Rewrites the layers of `drives` that hold more than they `keep`, or raw scales that the plan wants recoded. */
  private async tidy(drives: readonly number[], keep: Holdings, onProgress?: OnProgress): Promise<number> {
    const tasks = [...this.stores].flatMap(([drive, store]) => {
      const recodes = this.plan.scale4 && !store.manifest.scale4;
      return routedLayers(this.plan.geometry).flatMap((layer) => {
        const kept = (expert: number): BlockSet => keep(drive, layer, expert);
        if (!drives.includes(drive) || !store.wouldChange(layer, kept, recodes)) return [];
        return { bytes: store.layerBytes(layer), run: () => store.compact(layer, kept, recodes) };
      });
    });
    const total = sum(tasks.map(({ bytes }) => bytes));
    let done = 0;
    await allEnded(tasks.map(({ bytes, run }) => run().then(() => onProgress?.((done += bytes), total))));
    return total;
  }
}
