// The steps that the coordinator can ask of a GPU worker once its share of K3 is loaded.
import { expertGeometry } from '../model/expert-geometry.js';
import { messageOf } from '../support/errors.js';
import { stayAwake } from '../drive-workers/stay-awake.js';
import { drain } from './backend/device.js';
import type { StagedExpert } from './experts/offer-board.js';
import { ExpertRunner, type ExpertOrder } from './experts/expert-runner.js';
import { HandOverBuffer, type Parcel } from './hand-over.js';
import { MAX_SPECULATIVE_ROWS } from './models/k3/footprint.js';
import type { K3Model } from './models/k3/model.js';
import type { Pass, Routes } from './models/k3/pass.js';
import type { SegmentOrder } from './models/k3/rows.js';
import type { Snapshot } from './models/k3/sequence-state.js';
import type { StateShape } from './models/k3/state-shape.js';
import { LandingBoard } from './experts/landing-board.js';
import type { PagePool } from './models/k3/paged-memory.js';
import { VisionTower } from './models/vision/tower.js';
import type { SampledToken, TokenLogprobs } from './sampling/sample.js';
import { Samplers, type SamplerOrder } from './sampling/samplers.js';

export class K3Session {
  private runner: ExpertRunner | undefined;
  private statePool: PagePool = { slabs: [], pageBytes: 1, pagesPerSlab: 1 };
  private handOvers: HandOverBuffer | undefined;
  private current: Pass | undefined;
  /** What ended the current pass, if a step failed. */
  private failure: Error | undefined;
  /** The scores that the last pass gave, by sequence. */
  private scores = new Map<number, TokenLogprobs[]>();
  private readonly samplers = new Samplers();

  constructor(
    private readonly model: K3Model,
    private readonly onConsumed: (jobs: number[]) => void,
  ) {}

  shareSlabs([board, ...slabs]: readonly Uint8Array[]): void {
    const { backend, config } = this.model;
    this.runner = new ExpertRunner(backend, expertGeometry(config), new LandingBoard(board), slabs);
  }

  /** Pins or unpins the last slabs, as the RAM cache grows or shrinks. */
  useSlabs(slabs: readonly Uint8Array[]): void {
    this.runner?.useSlabs(slabs);
  }

  shareStatePool(slabs: readonly Uint8Array[], pageBytes: number, pagesPerSlab: number): void {
    this.statePool = { slabs, pageBytes, pagesPerSlab };
  }

  shareHandOverBuffer(memory: Uint8Array): void {
    this.handOvers = new HandOverBuffer(this.model.backend, memory);
  }

  resizeExpertCache(slots: number): void {
    this.runner?.device?.resizeCache(slots);
  }

  /** How many experts `attendAndRoute` may be given to upload. None with a streamed spine, which keeps PCIe busy. */
  measureStagingRoom(): number {
    return this.model.weights.isResident ? (this.runner?.measureStagingRoom() ?? 0) : 0;
  }

  stateShape(): StateShape {
    return this.model.stateShape();
  }

  /** Only the first device is given a `sampler`. Call `closeSequence` even if this fails. */
  async openSequence(id: number, sampler: SamplerOrder | undefined, from: Snapshot | undefined): Promise<void> {
    if (sampler) await this.samplers.open(id, sampler);
    const state = this.model.openSequence(id, this.statePool);
    if (from) state.restore(from);
  }

  saveSequence(id: number, to: Snapshot): void {
    this.model.sequence(id).save(to);
  }

  constrainDrafts(id: number, proposed: readonly number[], limit: number): number[] {
    return this.samplers.of(id).constrainDrafts(proposed, limit);
  }

  commit(id: number, rows: number): void {
    // Wide drafts are replayed in pieces, since the workspace that their pass borrowed has been given back.
    for (let left = rows; left > 0; left -= MAX_SPECULATIVE_ROWS)
      this.model.commit(id, Math.min(left, MAX_SPECULATIVE_ROWS));
  }

  /** Frees a journal that was wider than the plan holds room for. Call it after the last `commit`. */
  closeJournal(id: number): void {
    this.model.sequence(id).closeJournal();
  }

  closeSequence(id: number): void {
    this.samplers.close(id);
    this.model.closeSequence(id);
  }

  fillResidentPlaces(): void {
    this.model.fillResidentPlaces();
  }

  encodeImage(...image: Parameters<VisionTower['encode']>): Promise<Float32Array> {
    return new VisionTower(this.model.backend).encode(...image);
  }

  beginPass(segments: readonly SegmentOrder[]): void {
    this.failure = undefined;
    this.current = this.model.beginPass(segments);
  }

  dropSegment(sequence: number): void {
    this.pass().drop(sequence);
  }

  runDenseLayer(layer: number): Promise<void> {
    return this.step((pass) => pass.runDenseLayer(layer));
  }

  /** When this returns, no earlier layer's expert is still in use. The `staged` are uploaded meanwhile. */
  attendAndRoute(layer: number, staged: readonly StagedExpert[]): Promise<Routes> {
    return this.step(async (pass) => {
      await pass.attendAndRoute(layer);
      this.runner?.stage(staged);
      return pass.downloadRoutes();
    });
  }

  prepareExperts(layer: number): Promise<void> {
    return this.step(async (pass) => {
      await pass.prepareExperts(layer);
      this.runner?.stageNeeded();
      if (this.runner?.device) stayAwake(); // The coordinator is about to say which experts this layer needs.
    });
  }

  guessRoutes(layer: number): Promise<Int32Array> {
    return this.step((pass) => pass.guessRoutes(layer));
  }

  /** Blocks the thread until every order has appeared on the landing board, or the board is cancelled. */
  applyExperts(layer: number, orders: readonly ExpertOrder[], reportsConsumed: boolean): Promise<void> {
    return this.step((pass) => {
      if (!this.runner) throw new Error('the slabs have not been shared');
      this.runner.run(orders, (jobs) => pass.applyExperts(jobs), {
        onConsumed: reportsConsumed ? this.onConsumed : undefined,
        onIdle: () => pass.recordWhatFollows(layer),
      });
      pass.finishExperts(layer);
    });
  }

  /** When this returns, the parcel is in the hand-over buffer and no expert is still in use. */
  send(parcel: Parcel): Promise<void> {
    return this.step(({ ops, stream }) => {
      this.handOverBuffer().send(ops, stream.lacking(parcel, parcel), parcel.offset);
      this.runner?.settle();
    });
  }

  receive(parcel: Parcel): Promise<void> {
    return this.step(({ ops, stream }) => {
      stream.moveTo(parcel.layer);
      this.handOverBuffer().receive(ops, stream.lacking(parcel, parcel), parcel.offset);
    });
  }

  /** Starts to load the next streamed layer from `layer` on, while the pass is on other devices. */
  prefetchFrom(layer: number): void {
    this.model.weights.prefetchFrom(layer);
  }

  /** Ends the pass on a device other than the first, once it has sent its last. Returns whether it met a damaged expert. */
  leavePass(): Promise<boolean> {
    return this.step((pass) => {
      const isDamaged = this.runner?.endPass() ?? false;
      pass.keepStates();
      this.endPass();
      return isDamaged;
    });
  }

  /** Gives no tokens if a damaged expert may have had a part in them. The pass's sequences are then of no more use. */
  finishPass(isDamagedElsewhere = false): Promise<Map<number, SampledToken[]> | undefined> {
    return this.step((pass) => {
      const isDamaged = (this.runner?.endPass() ?? false) || isDamagedElsewhere;
      if (!isDamaged) this.scores = pass.score();
      const logits = isDamaged ? undefined : pass.finish();
      this.endPass();
      return logits && new Map(logits.map((each) => [each.sequence, this.samplers.sample(each)]));
    });
  }

  /** The score of each of the sequence's rows in the last pass, if its order asked for them. */
  scoresOf(id: number): TokenLogprobs[] {
    return this.scores.get(id) ?? [];
  }

  /** When this returns, nothing of the pass still touches a slab. It throws if the device has failed for good. */
  async abandonPass(): Promise<void> {
    this.runner?.settle();
    drain(this.model.backend);
    await this.model.weights.settle();
    this.endPass();
  }

  private endPass(): void {
    this.current = undefined;
    this.model.workspace();
  }

  private pass(): Pass {
    if (!this.current) throw this.failure ?? new Error('no pass is in progress');
    return this.current;
  }

  private handOverBuffer(): HandOverBuffer {
    if (!this.handOvers) throw new Error('the hand-over buffer has not been shared');
    return this.handOvers;
  }

  /** After a failure, the steps already queued behind it fail at once, for the same reason. */
  private async step<Result>(work: (pass: Pass) => Result | Promise<Result>): Promise<Result> {
    try {
      return await work(this.pass());
    } catch (error) {
      this.current = undefined;
      this.failure = error instanceof Error ? error : new Error(messageOf(error));
      throw error;
    }
  }
}
