// The engine's loop: admit, schedule, run, commit. Prefill, decode and draft checks of all requests share each pass.
import type { Checkpoint } from '../model/types.js';
import { UserError } from '../support/errors.js';
import { sum } from '../support/units.js';
import type { Assembly } from './assembly.js';
import { commit } from './commit.js';
import { ImageEmbeddings } from './images/image-embeddings.js';
import { WideDrafts } from './drafting/wide-drafts.js';
import type { PassPart } from './layer-schedule.js';
import type { Pipeline } from './pipeline.js';
import { recoverFromFailedPass } from './recovery.js';
import { Snapshots } from './saved-state/snapshots.js';
import { rowCount, Scheduler, type ScheduledRows } from './scheduler.js';
import type { Sequence } from './sequence.js';
import type { EngineCounters, PrefillProgress } from './status.js';

export class EngineLoop {
  /** True from a pass that failed, and was not merely left by its callers, until one succeeds. */
  isFailing = false;
  private readonly pipeline: Pipeline;
  private readonly counters: EngineCounters;
  private readonly scheduler: Scheduler;
  private readonly snapshots: Snapshots;
  private readonly images: ImageEmbeddings;
  private readonly wideDrafts: WideDrafts | undefined;
  /** The rows of the pass in progress. */
  private pass: readonly ScheduledRows[] = [];
  private looping: Promise<void> | undefined;
  private closedBy: Error | undefined;

  constructor(
    { pipeline, plan, drafters, counters }: Assembly,
    private readonly checkpoint: Checkpoint,
    throughput = false,
  ) {
    this.pipeline = pipeline;
    this.counters = counters;
    const keepsStates = plan.savedStateBytes > 0;
    // In a batch, a few states of each request would only push the shared ones out of the store.
    this.snapshots = new Snapshots(pipeline, throughput ? 'shared' : 'all');
    this.images = new ImageEmbeddings(checkpoint.root, plan.standingWorkspaceBytes, pipeline);
    // A paged sequence's journal has a fixed size.
    if (drafters.widens && plan.residentSequences >= plan.parallel)
      this.wideDrafts = new WideDrafts(checkpoint.config, drafters.needs.maxWidth, plan.parallel);
    this.scheduler = new Scheduler({
      ...plan,
      maxDrafts: drafters.needs.maxWidth,
      wideDrafts: this.wideDrafts,
      savesCutOffs: keepsStates && !throughput,
      sharesPrefixes: keepsStates && throughput,
    });
  }

  get activeSequences(): number {
    return this.scheduler.openCount;
  }

  /** Why no request can succeed, if the loop or the device is the cause. */
  get problem(): string | undefined {
    return this.closedBy?.message ?? this.pipeline.problem;
  }

  submit(sequence: Sequence): void {
    if (this.closedBy) {
      sequence.fail(this.closedBy);
      return;
    }
    this.scheduler.add(sequence);
    this.looping ??= this.loop();
  }

  prefillProgress(): PrefillProgress | undefined {
    const prefilling = this.scheduler.running().filter(({ isDecoding }) => !isDecoding);
    const tokens = sum(prefilling.map(({ prefill }) => prefill.length - prefill.from));
    if (tokens === 0) return undefined;
    const done = sum(prefilling.map(({ prefill, consumed }) => consumed - prefill.from));
    const inPass = rowCount(this.pass.filter(({ sequence }) => prefilling.includes(sequence)));
    return { tokens, fraction: (done + inPass * this.pipeline.passFraction) / tokens };
  }

  async close(): Promise<void> {
    this.closedBy ??= new UserError('the engine is closed');
    for (const sequence of this.scheduler.all()) sequence.fail(this.closedBy);
    await this.looping;
  }

  private async loop(): Promise<void> {
    const { scheduler, pipeline } = this;
    await new Promise(setImmediate); // Requests that arrive together share their first pass.
    while (scheduler.hasWork) {
      for (let next = scheduler.admitNext(); next; next = scheduler.admitNext()) await this.openSequence(next);
      try {
        this.pass = await this.withImages(scheduler.schedule(await this.proposeDrafts()));
        if (this.pass.length > 0) await this.runAndCommit(this.pass);
      } catch (error) {
        this.isFailing ||= scheduler.running().length > 0;
        this.snapshots.discardReserved();
        recoverFromFailedPass(error, this.pass, scheduler.running(), pipeline);
      }
      this.pass = [];
      scheduler.pauseOverflow();
      for (const sequence of scheduler.leaving()) await this.closeSequence(sequence);
    }
    this.looping = undefined;
  }

  private async openSequence(sequence: Sequence): Promise<void> {
    try {
      sequence.beginAdmission();
      const { rule: settings, ids, promptLength } = sequence;
      const sampler = { settings, ids, promptLength, modelRoot: this.checkpoint.root };
      const restored = await this.snapshots.openFromLongestPrefix(sequence, sampler);
      sequence.resumeFrom(restored);
      this.counters.cachedTokens += restored;
    } catch (error) {
      sequence.fail(error);
      // Loading the model again will wipe the states of the others.
      if (!this.pipeline.isLoaded) for (const other of this.scheduler.running()) other.fail(error);
    }
  }

  private async proposeDrafts(): Promise<Map<Sequence, readonly number[]>> {
    const { pipeline, scheduler } = this;
    const drafts = new Map<Sequence, readonly number[]>();
    const plain = scheduler.schedule(drafts);
    const decoding = plain.filter(({ isDecoding }) => isDecoding);
    const size = { rows: rowCount(plain), sequences: decoding.length };
    for (const { sequence } of decoding) {
      const limit = scheduler.draftLimit(sequence);
      if (limit <= 0) continue;
      const proposed = (await pipeline.drafting?.propose(sequence, limit, size)) ?? [];
      drafts.set(
        sequence,
        sequence.isConstrained ? await pipeline.constrainDrafts(sequence.id, proposed, limit) : proposed,
      );
    }
    return drafts;
  }

  /** A sequence whose image cannot be encoded fails alone, and leaves the pass. */
  private async withImages(pass: readonly ScheduledRows[]): Promise<ScheduledRows[]> {
    const ready: ScheduledRows[] = [];
    for (const rows of pass) {
      const { request, consumed, signal } = rows.sequence;
      try {
        const embeddings =
          request.images && (await this.images.within(request.images, consumed, rows.ids.length, signal));
        ready.push({ ...rows, embeddings });
      } catch (error) {
        rows.sequence.fail(error);
      }
    }
    return ready;
  }

  private async runAndCommit(pass: readonly ScheduledRows[]): Promise<void> {
    const startedAt = performance.now();
    const borrowedRows = this.wideDrafts?.borrowedRows(pass.map(({ drafts }) => drafts)) ?? 0;
    const sampled = await this.pipeline.runPass(
      pass.map((rows) => this.partOf(rows)),
      borrowedRows,
    );
    this.pass = [];
    this.isFailing = false;
    const setting = { pipeline: this.pipeline, snapshots: this.snapshots, counters: this.counters };
    for (const rows of pass) await commit(setting, rows, sampled.get(rows.sequence.id));
    if (borrowedRows > 0) for (const { sequence } of pass) await this.pipeline.closeJournal(sequence.id);
    if (!pass.some(({ isDecoding }) => isDecoding)) return;
    this.pipeline.drafting?.reportCost({
      rows: rowCount(pass),
      plainRows: rowCount(pass) - sum(pass.map(({ drafts }) => drafts)),
      seconds: (performance.now() - startedAt) / 1000,
    });
  }

  private partOf({ sequence, ids, drafts, isDecoding, isSpeculative, embeddings }: ScheduledRows): PassPart {
    const snapshots = this.snapshots.reserveAlong(sequence, ids.length - drafts);
    const scoring = sequence.scoring?.orderFor(sequence.consumed, ids.length);
    const order = { sequence: sequence.id, ids, drafts, isSpeculative, snapshots, scoring, embeddings };
    sequence.isStateWhole &&= isSpeculative;
    return { order, length: sequence.positions + drafts, signal: sequence.signal, isDecoding };
  }

  private async closeSequence(sequence: Sequence): Promise<void> {
    this.pipeline.drafting?.forget(sequence);
    await this.snapshots.saveOnClosing(sequence);
    await this.pipeline.closeSequence(sequence.id);
    this.scheduler.release(sequence);
  }
}
