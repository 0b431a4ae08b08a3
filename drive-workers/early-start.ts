// Latency trick: the drives start on a layer's first experts while the coordinator is still asking for the rest.
//
// Reads that are asked for in one tick are dispatched together at its end, which is after the cache has been updated
// and the GPU worker given its orders. Starting early hides most of that planning, about 0.2 ms a layer.

/** On the fastest drives, reading this many experts lasts until the layer's others have been dispatched. */
const FIRST_EXPERTS = 2;

export class EarlyStart {
  #demands = 0;

  /** Small experts are read too quickly to hide anything, so they get no early start. */
  constructor(private readonly hasLargeExperts: boolean) {}

  /** Counts a demand read, and returns whether to dispatch at once. */
  isDue(): boolean {
    return this.hasLargeExperts && ++this.#demands === FIRST_EXPERTS;
  }

  endTick(): void {
    this.#demands = 0;
  }
}
