// The loaded model with its drives, cache and saved states: all that the scheduler runs passes on.
import type { EventEmitter } from 'node:events';
import type { Routes } from '../gpu-worker/models/k3/pass.js';
import type { LandingBoard } from '../gpu-worker/experts/landing-board.js';
import type { SampledToken } from '../gpu-worker/sampling/sample.js';
import { messageOf, UserError } from '../support/errors.js';
import type { K3Config } from '../model/types.js';
import type { EngineCounters, EngineEvents } from './status.js';
import { sum } from '../support/units.js';
import type { Drafting } from './drafting/index.js';
import type { ExpertFeed } from './experts/expert-feed.js';
import type { RowRange } from './experts/heat.js';
import type { Gpu } from './gpu.js';
import { DamagedPass, LayerSchedule, type PassPart } from './layer-schedule.js';
import type { MemoryPlan } from './memory/plan.js';
import type { StateStore } from './saved-state/store.js';

export interface PipelineParts {
  readonly config: K3Config;
  readonly plan: MemoryPlan;
  readonly gpu: Gpu;
  readonly board: LandingBoard;
  readonly experts: ExpertFeed;
  readonly states: StateStore;
  readonly drafting: Drafting | undefined;
  readonly counters: EngineCounters;
  readonly events: EventEmitter<EngineEvents>;
  readonly onRoutes: (step: number, layer: number, routes: Routes, live: readonly RowRange[]) => void;
  /** Sees to it that no damaged expert reaches the device again. */
  readonly onDamage: () => void;
  /** Opens the device again and loads everything onto it. */
  readonly reload: () => Promise<Drafting | undefined>;
}

export class Pipeline {
  readonly experts: ExpertFeed;
  readonly states: StateStore;
  drafting: Drafting | undefined;
  /** False from a device failure until the next sequence has had the model loaded again. */
  isLoaded = true;
  /** How far the pass in progress has come. */
  passFraction = 0;
  private vramCacheSlots = 0;
  private passRows = 1;
  /** By open sequence, the positions that it has or is about to have. */
  private readonly lengths = new Map<number, number>();

  constructor(private readonly parts: PipelineParts) {
    ({ experts: this.experts, states: this.states, drafting: this.drafting } = parts);
  }

  /** Resumes from the longest saved prefix of `prompt`, and returns its length. */
  async openSequence(id: number, prompt: readonly number[]): Promise<number> {
    if (!this.isLoaded) await this.reload();
    this.lengths.set(id, prompt.length);
    await this.fitVramCache();
    return this.states.withLongestPrefix(prompt, (from) => this.parts.gpu.k3.openSequence(id, from));
  }

  /** Saves its state first, if that followed from `consumedIds`. */
  async closeSequence(id: number, consumedIds: readonly number[]): Promise<void> {
    const { k3 } = this.parts.gpu;
    const state = this.isLoaded ? this.states.reserve(consumedIds) : undefined;
    if (state) {
      await k3.saveSequence(id, state.snapshot).then(
        () => this.states.publish(state),
        () => this.states.discard(state),
      );
    }
    // Should the device have failed, the next pass finds out.
    await k3.closeSequence(id).catch(() => undefined);
    this.lengths.delete(id);
  }

  commitRows(id: number, rows: number): Promise<void> {
    return this.parts.gpu.k3.commit(id, rows);
  }

  async runPass(passParts: readonly PassPart[]): Promise<Map<number, SampledToken[]>> {
    const { config, gpu, board, experts, counters, events } = this.parts;
    const step = counters.passes++;
    const schedule = new LayerSchedule(
      {
        config,
        board,
        experts,
        k3: gpu.k3,
        onRoutes: (layer, routes, live) => this.parts.onRoutes(step, layer, routes, live),
        onLayer: (report) => {
          this.passFraction = (report.layer + 1) / config.attention.length;
          events.emit('layer', report);
        },
      },
      passParts,
    );
    try {
      for (const { order, length } of passParts) this.lengths.set(order.sequence, length);
      this.passRows = sum(passParts.map(({ order }) => order.ids.length));
      await this.fitVramCache();
      return await schedule.run();
    } catch (error) {
      await schedule.abandon().catch(() => (this.isLoaded = false));
      if (error instanceof DamagedPass) this.parts.onDamage();
      throw error;
    } finally {
      this.passFraction = 0;
    }
  }

  /** Gives the cache the VRAM that the pass and the open sequences leave. */
  async fitVramCache(): Promise<void> {
    const slots = this.parts.plan.vramCacheSlots(this.passRows, [...this.lengths.values()]);
    if (slots === this.vramCacheSlots) return;
    await this.parts.gpu.k3.resizeExpertCache(slots);
    this.experts.cache.resizeVram((this.vramCacheSlots = slots));
  }

  private async reload(): Promise<void> {
    this.experts.cache.resizeVram((this.vramCacheSlots = 0));
    try {
      this.drafting = await this.parts.reload();
    } catch (error) {
      throw new UserError(`the device failed and could not be opened again (${messageOf(error)}); restart deltafin`);
    }
    this.isLoaded = true;
  }
}
