// Takes one pass through the layers. Steps are queued ahead, so the GPU worker never waits for the coordinator
// except to learn which experts are coming.
import type { Remote } from '../gpu-worker/channel.js';
import type { StagedExpert } from '../gpu-worker/experts/offer-board.js';
import type { Routes } from '../gpu-worker/models/k3/pass.js';
import type { SegmentOrder } from '../gpu-worker/models/k3/rows.js';
import type { LandingBoard } from '../gpu-worker/experts/landing-board.js';
import type { SampledToken } from '../gpu-worker/sampling/sample.js';
import type { K3Session } from '../gpu-worker/session.js';
import type { K3Config } from '../model/types.js';
import type { LayerReport } from './status.js';
import { UserError } from '../support/errors.js';
import { sum } from '../support/units.js';
import type { ExpertFeed } from './experts/expert-feed.js';
import type { RowRange } from './experts/heat.js';
import type { LayerReads } from './experts/layer-reads.js';

/** One sequence's rows in a pass. */
export interface PassPart {
  readonly order: SegmentOrder;
  /** The length of the whole sequence, with its speculative rows and any of its prompt that a later pass will take. */
  readonly length: number;
  readonly isDecoding: boolean;
  readonly signal: AbortSignal;
}

/** A benchmark that replaces a layer's routes may also replace the look-ahead's guess of the next layer's. */
export interface ReplayedRoutes extends Routes {
  simulatedGuess?: () => Int32Array;
}

/** The device found a damaged expert, after it had computed on it. */
export class DamagedPass extends Error {}

/** What a pass asks of the device, or of several. */
export type PassSteps = Pick<
  Remote<K3Session>,
  | 'beginPass'
  | 'dropSegment'
  | 'runDenseLayer'
  | 'attendAndRoute'
  | 'prepareExperts'
  | 'guessRoutes'
  | 'applyExperts'
  | 'finishPass'
  | 'abandonPass'
>;

export interface ScheduleSetting {
  readonly config: K3Config;
  readonly k3: PassSteps;
  readonly board: LandingBoard;
  readonly experts: ExpertFeed;
  readonly onRoutes: (layer: number, routes: Routes, live: readonly RowRange[]) => void;
  readonly onLayer: (report: LayerReport) => void;
}

/** The steps of a layer that need no routed expert. */
interface LayerStart {
  readonly routes: Promise<Routes>;
  readonly prepared: Promise<void>;
  /** The look-ahead's guess of the next layer's experts. */
  readonly guess: Promise<Int32Array | undefined>;
}

export class LayerSchedule {
  private live: (PassPart & RowRange)[];
  private reads: LayerReads | undefined;

  constructor(
    private readonly setting: ScheduleSetting,
    parts: readonly PassPart[],
  ) {
    let end = 0;
    this.live = parts.map((part) => {
      const rows = part.order.ids.length;
      return { ...part, rows, firstRow: (end += rows) - rows };
    });
  }

  /** Returns the sampled tokens of each sequence that was not aborted. After a throw, call `abandon`. */
  async run(): Promise<Map<number, SampledToken[]>> {
    const signals = this.live.map(({ signal }) => signal);
    const stopIfAllAborted = (): void => {
      if (signals.every(({ aborted }) => aborted)) this.setting.board.cancel();
    };
    for (const signal of signals) signal.addEventListener('abort', stopIfAllAborted);
    try {
      return await this.runLayers();
    } catch (error) {
      throw this.reads?.failure ?? error;
    } finally {
      for (const signal of signals) signal.removeEventListener('abort', stopIfAllAborted);
    }
  }

  /** Frees the pass's slots once the device has let go of them. Throws if the device has failed for good. */
  async abandon(): Promise<void> {
    const { k3, board, experts } = this.setting;
    board.cancel();
    experts.cancelPrefetches();
    await k3.abandonPass().finally(() => this.reads?.abandon());
  }

  private async runLayers(): Promise<Map<number, SampledToken[]>> {
    const { config, k3, experts } = this.setting;
    const lastLayer = config.attention.length - 1;
    await k3.beginPass(this.live.map(({ order }) => order));
    for (let layer = 0; layer < config.denseLayers; layer++) {
      this.dropAborted();
      await k3.runDenseLayer(layer);
    }

    let start = this.startLayer(config.denseLayers, []);
    for (let layer = config.denseLayers; layer <= lastLayer; layer++) {
      const routes: ReplayedRoutes = await start.routes;
      const [earlier, earlierRows] = [this.reads, this.rows()];
      this.dropAborted();
      this.setting.onRoutes(layer, routes, this.live);
      this.reads = experts.acquire(layer, routes.ids, this.live); // Cache hits are ready at once.
      const steps = [start.prepared, k3.applyExperts(layer, this.reads.orders, experts.isShortOfSlots())];
      // Bookkeeping for the previous layer waits until this layer's reads are issued, so the drives start sooner.
      this.finish(earlier, earlierRows);
      let guess = await start.guess;
      guess &&= routes.simulatedGuess?.() ?? guess;
      if (guess) experts.hint(layer + 1, guess, this.isDecoding());
      if (layer < lastLayer) start = this.startLayer(layer + 1, experts.stage(layer + 1, guess));
      await Promise.all(steps);
    }

    const choices = await k3.finishPass();
    this.finish(this.reads, this.rows());
    this.reads = undefined;
    if (choices) return choices;
    if (experts.noteDamage()) throw new DamagedPass('an expert did not match its checksum');
    throw new UserError(
      'the device cannot decode an expert that matches its checksum; run "deltafin placement verify"',
    );
  }

  private startLayer(layer: number, staged: readonly StagedExpert[]): LayerStart {
    const { k3, experts } = this.setting;
    return {
      routes: k3.attendAndRoute(layer, staged),
      prepared: k3.prepareExperts(layer),
      guess: experts.wantsHint(layer + 1, this.rows(), this.isDecoding())
        ? k3.guessRoutes(layer + 1)
        : Promise.resolve(undefined),
    };
  }

  private isDecoding(): boolean {
    return this.live.every((part) => part.isDecoding);
  }

  private dropAborted(): void {
    for (const { signal, order } of this.live) if (signal.aborted) void this.setting.k3.dropSegment(order.sequence);
    this.live = this.live.filter(({ signal }) => !signal.aborted);
    if (this.live.length === 0) throw new Error('the pass was cancelled');
  }

  private finish(reads: LayerReads | undefined, rows: number): void {
    if (reads) this.setting.onLayer(reads.finish(rows));
  }

  private rows(): number {
    return sum(this.live.map(({ rows }) => rows));
  }
}
