// Turns a layer's routes into the fewest reads: takes what it can from the cache and from prefetches, and asks the
// drives for the rest.
import type { DriveRead, ExpertRead, ExpertSupply } from '../../drive-workers/expert-supply.js';
import type { LandingBoard } from '../../gpu-worker/experts/landing-board.js';
import { OfferBoard, type StagedExpert } from '../../gpu-worker/experts/offer-board.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { K3Config } from '../../model/types.js';
import type { EngineCounters } from '../status.js';
import { ExpertCache, type CacheTurn, type LayerCache } from './cache.js';
import type { Heat, RowRange } from './heat.js';
import { LayerReads, type Fetch } from './layer-reads.js';
import { Prefetcher } from './prefetcher.js';
import { Stager } from './stager.js';
import { chooseForParts } from './upload-in-parts.js';
import { WriteBacks } from './write-backs.js';

export interface FeedSetting {
  readonly config: K3Config;
  readonly supply: ExpertSupply;
  readonly board: LandingBoard;
  readonly heat: Heat;
  readonly counters: EngineCounters;
  /** Whether the device has to copy an expert before it can run it. */
  readonly uploads: boolean;
  /** By layer, the device whose VRAM cache it uses. Default: all on one. */
  readonly deviceOf?: readonly number[];
  readonly ramCacheSlots: number;
  /** 0 turns prefetching off. */
  readonly prefetchSlots: number;
  readonly onWarning?: (message: string) => void;
}

export class ExpertFeed {
  readonly cache: ExpertCache;
  readonly stager: Stager;
  private readonly expertBytes: number;
  private readonly prefetcher: Prefetcher;
  /** By layer, how likely each expert was to be chosen, as of that layer's last pass. */
  private readonly estimates: (Float32Array | undefined)[] = [];
  /** Prefetches that `expertReads` already includes. */
  private readonly counted = new WeakSet<ExpertRead>();
  private current: LayerReads | undefined;
  private damagedPasses = 0;

  constructor(private readonly setting: FeedSetting) {
    const { config, supply, board, deviceOf, ramCacheSlots, prefetchSlots } = setting;
    const { attention, denseLayers } = config;
    this.cache = new ExpertCache(attention.length - denseLayers, ramCacheSlots, deviceOf?.slice(denseLayers));
    this.stager = new Stager(new OfferBoard(board));
    this.expertBytes = expertGeometry(config).expertBytes;
    board.packedSlotBytes = supply.packedSlotBytes;
    this.prefetcher = new Prefetcher(config, supply, prefetchSlots);
  }

  /** Each expert that the `live` rows chose is fetched once, however many chose it. */
  acquire(layer: number, ids: Int32Array, live: readonly RowRange[]): LayerReads {
    const startedAt = performance.now();
    const { config, heat, board, uploads } = this.setting;
    const needed = groupByExpert(ids, live, config.moe);
    const cache = this.layerCache(layer);
    const offers = this.stager.settle(cache, this.prefetcher.reads, needed);
    const reads = this.startReads(layer, needed, cache);
    const landingLast = uploads ? chooseForParts(reads.keys()) : [];

    const estimates = (this.estimates[layer] = heat.observe(layer, ids, live));
    const hottestFirst = [...needed].sort(([a], [b]) => estimates[b] - estimates[a]);
    const fetches = hottestFirst.map(([expert, outputs]): Fetch => {
      const [missed, inVram, offer] = [reads.get(expert), cache.vram.get(expert), offers.get(expert)];
      const [read, isInParts] = [missed ?? cache.ram.get(expert), landingLast.includes(expert)];
      // A prefetch may have lost its slot to another read since it was offered, and then other bytes were staged.
      const isOffered = offer?.pieces !== undefined && offer.pieces === read?.piecesNow();
      const whereabouts = inVram ? 'cached' : isOffered ? 'offered' : undefined;
      const cacheSlot = inVram?.slot ?? offer?.cacheSlot;
      return {
        expert,
        outputs,
        read,
        isMiss: missed !== undefined,
        whereabouts,
        isInParts,
        cacheSlot,
        victim: undefined,
      };
    });
    this.admit(cache, fetches, estimates, needed);
    return (this.current = new LayerReads(layer, startedAt, fetches, cache, board));
  }

  /** Whether the look-ahead's guess of `layer`'s experts would be of use. */
  wantsHint(layer: number, rows: number, isDecoding: boolean): boolean {
    const { config, prefetchSlots } = this.setting;
    if (prefetchSlots === 0 || layer >= config.attention.length || !this.prefetcher.wantsGuesses(rows, isDecoding))
      return false;
    const { vram, ram } = this.layerCache(layer);
    return Math.max(vram.size, ram.size) < config.moe.experts;
  }

  /** Starts prefetches. `ids` are the look-ahead's guess of `layer`'s experts, `perToken` a row. */
  hint(layer: number, ids: Int32Array, isDecoding: boolean): void {
    const cache = this.layerCache(layer);
    for (const read of this.prefetcher.hint(layer, ids, isDecoding, (expert) => cache.has(expert))) {
      // A failed prefetch is reported only if its expert turns out to be needed.
      read.landed.then(
        () => this.countPrefetch(read),
        () => undefined,
      );
    }
  }

  /** The experts that may be uploaded before `layer`'s routes are known. `guess` is as for `hint`. */
  stage(layer: number, guess: Int32Array | undefined): StagedExpert[] {
    const guessed = guess ? this.prefetcher.trusted(layer, guess) : [];
    return this.stager.offer(this.layerCache(layer), this.prefetcher.reads, { guessed, heat: this.estimates[layer] });
  }

  /** Whether reads may come to wait for slots, which the layer must then give back expert by expert. */
  isShortOfSlots(): boolean {
    const { supply, config } = this.setting;
    return supply.freeSlots() <= 2 * config.moe.perToken || supply.mayRunShort(this.current?.missCount ?? 0);
  }

  noteRead(read: DriveRead): void {
    this.current?.noteRead(read);
  }

  noteConsumed(jobs: readonly number[]): void {
    this.current?.release(jobs);
  }

  /**
   * Sees to it that no damaged expert reaches the device again. Returns whether computing again may help, which it does
   * only the first time, since the reading threads check every block from then on.
   */
  noteDamage(): boolean {
    this.cache.clear();
    if (++this.damagedPasses > 1) return false;
    const { supply, onWarning } = this.setting;
    onWarning?.('an expert did not match its checksum; computing again, and checking reads on the CPU from now on');
    supply.checkAllReads();
    return true;
  }

  cancelPrefetches(): void {
    this.prefetcher.cancel();
    this.stager.cancel();
  }

  private layerCache(layer: number): LayerCache {
    return this.cache.layers[layer - this.setting.config.denseLayers];
  }

  /** Offers each expert to the cache in turn, and notes in its fetch where in VRAM it stays and what that evicts. */
  private admit(cache: LayerCache, fetches: readonly Fetch[], heat: Float32Array, inUse: CacheTurn['inUse']): void {
    const uploads = fetches.filter(({ whereabouts }) => whereabouts !== 'cached').length;
    const writeBacks = new WriteBacks(this.setting.supply, this.expertBytes, uploads);
    const vacated: number[] = [];
    for (const fetch of fetches) {
      const { expert, read, cacheSlot: stagedIn } = fetch;
      if (!read || cache.vram.has(expert)) continue;
      const turn: CacheTurn = { heat, inUse, writeBack: (...victim) => writeBacks.order(expert, ...victim) };
      // The staging slots, whose numbers are negative, are no place to stay.
      const admitted = (stagedIn ?? 0) < 0 ? undefined : cache.admitToVram(expert, read, turn, stagedIn);
      fetch.cacheSlot ??= admitted;
      const victim = writeBacks.victims.get(expert);
      if (victim) vacated.push(victim.cacheSlot);
      if (admitted === undefined && stagedIn !== undefined && stagedIn >= 0) vacated.push(stagedIn);
      if (fetch.isMiss) cache.admitToRam(expert, read, turn);
    }
    for (const fetch of fetches) fetch.victim = writeBacks.victims.get(fetch.expert);
    // These are taken last, since the device's fences keep uploads out of them until this layer is done with them.
    cache.freeVramSlots.unshift(...vacated);
  }

  private startReads(layer: number, needed: ReadonlyMap<number, unknown>, cache: LayerCache): Map<number, ExpertRead> {
    const { supply, counters } = this.setting;
    const reads = this.prefetcher.settle(needed);
    for (const read of reads.values()) {
      read.promote();
      this.countPrefetch(read);
      counters.prefetchHits++;
    }
    for (const expert of needed.keys()) {
      if (cache.vram.has(expert)) counters.vramHits++;
      else if (cache.ram.has(expert)) counters.ramHits++;
      else if (!reads.has(expert)) {
        reads.set(expert, supply.read(layer, expert, 'demand'));
        counters.expertReads++;
      }
    }
    counters.cacheMisses += reads.size;
    return reads;
  }

  /** A prefetch that is cancelled before it lands has fetched no expert. */
  private countPrefetch(read: ExpertRead): void {
    if (this.counted.has(read)) return;
    this.counted.add(read);
    this.setting.counters.prefetchReads++;
    this.setting.counters.expertReads++;
  }
}

/** For each expert, the outputs that need it. It is a counting sort, since a wide pass has many and blocks the event loop. */
function groupByExpert(
  ids: Int32Array,
  live: readonly RowRange[],
  { experts, perToken }: K3Config['moe'],
): Map<number, Int32Array> {
  const eachOutput = (visit: (output: number) => void): void => {
    for (const { firstRow, rows } of live) {
      for (let output = firstRow * perToken; output < (firstRow + rows) * perToken; output++) visit(output);
    }
  };
  const cursors = new Int32Array(experts);
  eachOutput((output) => cursors[ids[output]]++);
  const sorted = new Int32Array(ids.length);
  const groups = new Map<number, Int32Array>();
  for (let expert = 0, end = 0; expert < experts; expert++) {
    const count = cursors[expert];
    if (count > 0) groups.set(expert, sorted.subarray(end, end + count));
    cursors[expert] = end;
    end += count;
  }
  eachOutput((output) => (sorted[cursors[ids[output]]++] = output));
  return groups;
}
