// Upstream's folders of one file per expert, L<layer>-E<expert>.bin, on a disk or behind a URL.
import { readdirSync, statSync } from 'node:fs';
import pLimit from 'p-limit';
import { isUrl, type BlockRun, type Holder } from '../../drive-workers/holder.js';
import { childOf, readSlice } from '../../drive-workers/sources/read-location.js';
import { codeOf } from '../../support/errors.js';
import { BLOCKS_PER_EXPERT, expertIndex, type ExpertGeometry } from '../../model/expert-geometry.js';
import { unreadable } from '../../support/files.js';
import { everyExpert } from '../planner/plan.js';

export const EXPERTS_FOLDER = 'k3-experts';

const FILE_NAME = /^L(0|[1-9]\d{0,3})-E(0|[1-9]\d{0,4})\.bin$/;
const SAMPLED_FILES = 1024;
const PARALLEL_REQUESTS = 16;

export class BinFolder implements Holder {
  readonly verified = false;
  readonly aligned = true;
  readonly #held = new Set<number>();

  /** A local folder is listed now, and may be absent. A URL starts empty: see `probe`. */
  constructor(
    readonly folder: string,
    private readonly geometry: ExpertGeometry,
  ) {
    if (!isUrl(folder)) this.#list();
  }

  get size(): number {
    return this.#held.size;
  }

  fileOf(layer: number, expert: number): string {
    return childOf(this.folder, `L${layer}-E${expert}.bin`);
  }

  has(layer: number, expert: number): boolean {
    return this.#held.has(expertIndex(this.geometry, layer, expert));
  }

  add(layer: number, expert: number): void {
    this.#held.add(expertIndex(this.geometry, layer, expert));
  }

  remove(layer: number, expert: number): void {
    this.#held.delete(expertIndex(this.geometry, layer, expert));
  }

  locate(layer: number, expert: number): BlockRun[] {
    if (!this.has(layer, expert)) return [];
    return [{ firstBlock: 0, blocks: BLOCKS_PER_EXPERT, file: this.fileOf(layer, expert), offset: 0 }];
  }

  /** Finds a URL's files without a listing: it asks for a sample, and for all the rest only if some are missing. */
  async probe(): Promise<void> {
    const all = [...everyExpert(this.geometry)];
    const step = Math.ceil(all.length / SAMPLED_FILES);
    const sample = all.filter((_, index) => index % step === 0);
    await this.#probeEach(sample);
    if (this.size === sample.length) for (const [layer, expert] of all) this.add(layer, expert);
    else if (this.size > 0) await this.#probeEach(all.filter((_, index) => index % step !== 0));
  }

  async #probeEach(experts: readonly [layer: number, expert: number][]): Promise<void> {
    const limit = pLimit(PARALLEL_REQUESTS);
    await limit
      .map(experts, async ([layer, expert]) => {
        const slice = await readSlice(this.fileOf(layer, expert), 0, 1);
        if (slice?.fileBytes === this.geometry.expertBytes) this.add(layer, expert);
      })
      .finally(() => limit.clearQueue());
  }

  #list(): void {
    const { firstLayer, layers, expertsPerLayer, expertBytes } = this.geometry;
    try {
      for (const name of readdirSync(this.folder)) {
        const [, layer, expert] = (FILE_NAME.exec(name) ?? []).map(Number);
        if (!(layer >= firstLayer && layer < firstLayer + layers && expert < expertsPerLayer)) continue;
        const size = statSync(this.fileOf(layer, expert), { throwIfNoEntry: false })?.size;
        if (size === expertBytes) this.add(layer, expert);
      }
    } catch (error) {
      if (codeOf(error) !== 'ENOENT' && codeOf(error) !== 'ENOTDIR') throw unreadable(this.folder, error);
    }
  }
}
