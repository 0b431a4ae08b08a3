// The RAM that saved states live in. It is reused rather than collected, so memory stays flat and within its budget.
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { ioAddon } from '../../drive-workers/sources/io-addon.js';
import type { PagePool } from '../../gpu-worker/models/k3/paged-memory.js';

const SLAB_BYTES = 1 << 30;
const PAGE_BYTES = { least: 16 << 10, most: 4 << 20 };
const PAGES_PER_SMALL_STATE = 32;

export class PageAllocator implements PagePool {
  readonly slabs: Uint8Array[] = [];
  readonly pageBytes: number;
  readonly pagesPerSlab: number;
  private readonly total: number;
  /** These are handed out before untouched pages, which cost no memory yet. */
  private readonly returned: number[] = [];
  private touched = 0;

  constructor(bytes: number, smallestState: number) {
    const wanted = 2 ** Math.floor(Math.log2(smallestState / PAGES_PER_SMALL_STATE));
    this.pageBytes = Math.min(PAGE_BYTES.most, Math.max(PAGE_BYTES.least, wanted));
    this.pagesPerSlab = SLAB_BYTES / this.pageBytes;
    this.total = Math.floor(bytes / this.pageBytes);
    for (let page = 0; page < this.total; page += this.pagesPerSlab) {
      this.slabs.push(allocateAligned(Math.min(this.pagesPerSlab, this.total - page) * this.pageBytes));
    }
  }

  couldEverHold(bytes: number): boolean {
    return bytes <= this.total * this.pageBytes;
  }

  take(bytes: number): number[] | undefined {
    const count = Math.ceil(bytes / this.pageBytes);
    if (count > this.returned.length + this.total - this.touched) return undefined;
    return Array.from({ length: count }, () => this.returned.pop() ?? this.touched++);
  }

  giveBack(pages: readonly number[]): void {
    for (const page of pages) this.returned.push(page);
  }

  close(): void {
    for (const slab of this.slabs) ioAddon().dropPages(slab);
  }
}
