// Reads whole experts back from a plan's drives with no drive threads, even while other layers are being written.
import type { Holder } from '../../drive-workers/holder.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { UserError } from '../../support/errors.js';
import { ALL_BLOCKS, blocksOf } from '../planner/block-set.js';
import type { Plan } from '../planner/plan.js';
import { BlockReader, heldBy, numbersOf } from './block-reader.js';
import { openCopy } from './copies.js';
import { findMounts } from './open.js';
import { Store, type FoundStore } from './store.js';

export class StoredExperts {
  private readonly reader: BlockReader;
  private current?: { readonly layer: number; readonly stores: readonly Store[] };
  private copies?: Promise<Holder[]>;

  private constructor(
    readonly plan: Plan,
    private readonly found: readonly FoundStore[],
  ) {
    this.reader = new BlockReader(plan.geometry);
  }

  static async open(plan: Plan): Promise<StoredExperts> {
    const mounts = await findMounts(plan, { geometry: plan.geometry });
    const found = mounts.flatMap(({ store }) => store ?? []);
    return new StoredExperts(plan, found);
  }

  /** The expert's blocks in order, with −0 folded in any that were packed. It throws if any store's copy is damaged. */
  async read(layer: number, expert: number): Promise<Uint8Array[]> {
    if (this.current?.layer !== layer) {
      this.current = { layer, stores: await Promise.all(this.found.map((found) => Store.open(found, layer))) };
    }
    const blocks = new Map<number, Uint8Array>();
    const name = `expert ${expert} of layer ${layer}`;
    for (const store of this.current.stores) {
      const [runs, held, known] = [store.locate(layer, expert), store.held(layer, expert), numbersOf(blocks)];
      const added = await this.reader.read(runs, held & ~known);
      const sound = numbersOf(added) | (await this.reader.check(runs, held & known));
      if (sound !== held) throw new UserError(`${name} is damaged in ${store.found.folder}`);
      for (const [block, bytes] of added) blocks.set(block, bytes);
    }
    for (const copy of numbersOf(blocks) === ALL_BLOCKS ? [] : await (this.copies ??= this.openCopies())) {
      const added = await this.reader.read(
        copy.locate(layer, expert),
        heldBy(copy, layer, expert) & ~numbersOf(blocks),
      );
      for (const [block, bytes] of added) blocks.set(block, bytes);
    }
    if (numbersOf(blocks) !== ALL_BLOCKS) throw new UserError(`no drive has a sound copy of ${name}`);
    return blocksOf(ALL_BLOCKS).flatMap((block) => blocks.get(block) ?? []);
  }

  close(): void {
    this.reader.close();
  }

  private async openCopies(): Promise<Holder[]> {
    const copies = this.plan.drives.filter(({ kind }) => kind === 'copy');
    if (copies.length === 0) return [];
    const checkpoint = await openCheckpoint(this.plan.modelRoot);
    return Promise.all(copies.map(async (copy) => (await openCopy(copy, checkpoint, () => undefined)).holder));
  }
}
