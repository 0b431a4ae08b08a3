// The loaded model with its drives, cache and saved states. It makes the engine loop's calls to the devices, and loads
// the model again after one has failed.
import type { EventEmitter } from 'node:events';
import type { Routes } from '../gpu-worker/models/k3/pass.js';
import type { Snapshot } from '../gpu-worker/models/k3/sequence-state.js';
import type { VisionTower } from '../gpu-worker/models/vision/tower.js';
import type { LandingBoard } from '../gpu-worker/experts/landing-board.js';
import type { SampledToken, TokenLogprobs } from '../gpu-worker/sampling/sample.js';
import type { SamplerOrder } from '../gpu-worker/sampling/samplers.js';
import { messageOf, UserError } from '../support/errors.js';
import type { K3Config } from '../model/types.js';
import type { EngineCounters, EngineEvents } from './status.js';
import { sum } from '../support/units.js';
import type { Devices } from './devices/devices.js';
import { Relay } from './devices/relay.js';
import type { Drafting } from './drafting/index.js';
import type { ExpertFeed } from './experts/expert-feed.js';
import type { RowRange } from './experts/heat.js';
import { LayerSchedule, type PassPart } from './layer-schedule.js';
import type { DeviceMemory } from './memory/device-memory.js';
import type { StateStore } from './saved-state/store.js';

export interface PipelineParts {
  readonly config: K3Config;
  readonly memory: DeviceMemory;
  readonly devices: Devices;
  readonly board: LandingBoard;
  readonly experts: ExpertFeed;
  readonly states: StateStore;
  readonly drafting: Drafting | undefined;
  readonly counters: EngineCounters;
  readonly events: EventEmitter<EngineEvents>;
  readonly onRoutes: (step: number, layer: number, routes: Routes, live: readonly RowRange[]) => void;
  /** Opens all the devices again and loads everything onto them. */
  readonly reload: () => Promise<Drafting | undefined>;
}

export class Pipeline {
  readonly experts: ExpertFeed;
  readonly states: StateStore;
  drafting: Drafting | undefined;
  /** False from a device failure until the next sequence has had the model loaded again. */
  isLoaded = true;
  /** Why the last attempt to load the model again failed, until one succeeds. */
  problem: string | undefined;
  /** How far the pass in progress has come, from 0 to 1. */
  passFraction = 0;
  /** For each open sequence, the positions that it has or is about to have. */
  private readonly lengths = new Map<number, number>();

  constructor(private readonly parts: PipelineParts) {
    ({ experts: this.experts, states: this.states, drafting: this.drafting } = parts);
  }

  /** Opens a sequence that will soon have `length` positions, empty or from a saved state. */
  async openSequence(id: number, length: number, sampler: SamplerOrder, from?: Snapshot): Promise<void> {
    const { memory, devices } = this.parts;
    const open = async (): Promise<void> => {
      if (!this.isLoaded) await this.reload();
      await memory.makeRoom([...this.lengths.values()]);
      await devices.openSequence(id, sampler, from);
    };
    this.lengths.set(id, length);
    try {
      await open();
    } catch (error) {
      if (!this.isLoaded) throw error;
      // A device may have failed between passes. Loading again at once is safe if no other sequence has a state to lose.
      this.isLoaded = await devices.areWorking();
      if (this.isLoaded || this.lengths.size > 1) throw error;
      await open();
    }
  }

  async saveSequence(id: number, to: Snapshot): Promise<void> {
    await this.parts.devices.onEach(({ k3 }) => k3.saveSequence(id, to));
  }

  async closeSequence(id: number): Promise<void> {
    // Should a device have failed, the next pass or the next sequence finds out.
    await this.parts.devices.onEach(({ k3 }) => k3.closeSequence(id)).catch(() => undefined);
    this.lengths.delete(id);
  }

  /** Adds the text that the sequence's grammar or thinking budget forces to the `proposed` drafts, and cuts what they forbid. */
  constrainDrafts(id: number, proposed: readonly number[], limit: number): Promise<number[]> {
    return this.parts.devices.first.k3.constrainDrafts(id, proposed, limit);
  }

  scoresOf(id: number): Promise<TokenLogprobs[]> {
    return this.parts.devices.first.k3.scoresOf(id);
  }

  /** Keeps the next `rows` speculative rows of the sequence's last pass. */
  async commitRows(id: number, rows: number): Promise<void> {
    if (rows > 0) await this.parts.devices.onEach(({ k3 }) => k3.commit(id, rows));
  }

  /** Runs the vision tower between two passes, in the room that a pass of `rows` rows would get. */
  async encodeImage(rows: number, ...image: Parameters<VisionTower['encode']>): Promise<Float32Array> {
    await this.parts.memory.fit(rows, [...this.lengths.values()]);
    return this.parts.devices.first.k3.encodeImage(...image);
  }

  async closeJournal(id: number): Promise<void> {
    await this.parts.devices.onEach(({ k3 }) => k3.closeJournal(id));
  }

  /** The pass also gets the memory of `borrowedRows` more rows. */
  async runPass(passParts: readonly PassPart[], borrowedRows = 0): Promise<Map<number, SampledToken[]>> {
    const { config, devices, board, experts, counters, events } = this.parts;
    const step = counters.passes++;
    const schedule = new LayerSchedule(
      {
        config,
        board,
        experts,
        k3: new Relay(devices),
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
      const rows = sum(passParts.map(({ order }) => order.ids.length));
      await this.parts.memory.fit(rows + borrowedRows, [...this.lengths.values()]);
      return await schedule.run();
    } catch (error) {
      await schedule.abandon().catch(() => (this.isLoaded = false));
      throw error;
    } finally {
      this.passFraction = 0;
    }
  }

  private async reload(): Promise<void> {
    this.parts.memory.forget();
    try {
      this.drafting = await this.parts.reload();
    } catch (error) {
      this.problem = `the device failed and could not be opened again (${messageOf(error)}); restart deltafin`;
      throw new UserError(this.problem);
    }
    this.isLoaded = true;
    this.problem = undefined;
  }
}
