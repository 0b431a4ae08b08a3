// A byte range scattered over equal pages of shared memory: how a saved state lies in RAM.

export interface PagePool {
  readonly slabs: readonly Uint8Array[];
  readonly pageBytes: number;
  readonly pagesPerSlab: number;
}

/** The views that make up `bytes` bytes from `start` of `pages`, each with its distance from `start`. */
export function* pagedViews(
  { slabs, pageBytes, pagesPerSlab }: PagePool,
  pages: readonly number[],
  start: number,
  bytes: number,
): Generator<[view: Uint8Array, distance: number]> {
  for (let done = 0; done < bytes;) {
    const page = pages[Math.floor((start + done) / pageBytes)];
    const within = (start + done) % pageBytes;
    const length = Math.min(pageBytes - within, bytes - done);
    const offset = (page % pagesPerSlab) * pageBytes + within;
    yield [slabs[Math.floor(page / pagesPerSlab)].subarray(offset, offset + length), done];
    done += length;
  }
}
