// The engine's loop: admit, schedule, run, commit. Prefill, decode and draft checks of all requests share each pass.
import type { SampledToken } from '../gpu-worker/sampling/sample.js';
import { UserError } from '../support/errors.js';
import { sum } from '../support/units.js';
import type { PassPart } from './layer-schedule.js';
import type { Pipeline } from './pipeline.js';
import { failOnBadLogits, recoverFromFailedPass } from './recovery.js';
import { Snapshots } from './saved-state/snapshots.js';
import { Scheduler, type ScheduledRows, type SchedulerLimits } from './scheduler.js';
import type { Sequence } from './sequence.js';
import type { EngineCounters, PrefillProgress } from './status.js';

export class EngineLoop {
  private readonly scheduler: Scheduler;
  private readonly snapshots: Snapshots;
  /** The rows of the pass in progress. */
  private pass: readonly ScheduledRows[] = [];
  private looping: Promise<void> | undefined;
  private closedBy: Error | undefined;

  constructor(
    private readonly pipeline: Pipeline,
    limits: SchedulerLimits,
    private readonly counters: EngineCounters,
  ) {
    this.scheduler = new Scheduler(limits);
    this.snapshots = new Snapshots(pipeline);
  }

  get activeSequences(): number {
    return this.scheduler.openCount;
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
    const inPass = sum(this.pass.filter(({ sequence }) => prefilling.includes(sequence)).map(({ ids }) => ids.length));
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
        this.pass = scheduler.schedule(await this.proposeDrafts());
        if (this.pass.length > 0) await this.runAndCommit(this.pass);
      } catch (error) {
        this.snapshots.discardReserved();
        recoverFromFailedPass(error, this.pass, scheduler.running(), pipeline);
      }
      this.pass = [];
      for (const sequence of scheduler.leaving()) await this.closeSequence(sequence);
    }
    this.looping = undefined;
  }

  private async openSequence(sequence: Sequence): Promise<void> {
    try {
      sequence.beginAdmission();
      sequence.resumeFrom(await this.snapshots.openFromLongestPrefix(sequence));
      this.counters.cachedTokens += sequence.consumed;
    } catch (error) {
      sequence.fail(error);
    }
  }

  private async proposeDrafts(): Promise<Map<Sequence, readonly number[]>> {
    const { drafting } = this.pipeline;
    const drafts = new Map<Sequence, readonly number[]>();
    for (const sequence of this.scheduler.running()) {
      if (drafting && sequence.isDecoding && sequence.room > 1)
        drafts.set(sequence, await drafting.propose(sequence, sequence.room - 1));
    }
    return drafts;
  }

  private async runAndCommit(pass: readonly ScheduledRows[]): Promise<void> {
    const startedAt = performance.now();
    const sampled = await this.pipeline.runPass(pass.map((rows) => this.partOf(rows)));
    this.pass = [];
    await Promise.all(pass.map((rows) => this.commit(rows, sampled.get(rows.sequence.id))));
    if (!pass.every(({ isDecoding }) => isDecoding)) return;
    this.pipeline.drafting?.reportCost({
      rows: sum(pass.map(({ ids }) => ids.length)),
      sequences: pass.length,
      seconds: (performance.now() - startedAt) / 1000,
    });
  }

  private partOf({ sequence, ids, drafts, isDecoding }: ScheduledRows): PassPart {
    const snapshots = this.snapshots.reserveAlong(sequence, ids.length - drafts);
    const order = { sequence: sequence.id, ids, drafts, rule: sequence.rule, snapshots };
    return { order, length: sequence.ids.length + drafts, signal: sequence.signal, isDecoding };
  }

  /** `tokens` is undefined for a sequence that left during the pass, and empty if its logits were not finite. */
  private async commit(rows: ScheduledRows, tokens: readonly SampledToken[] | undefined): Promise<void> {
    const { pipeline, counters } = this;
    const { sequence, ids, drafts, isDecoding } = rows;
    this.snapshots.settleReserved(sequence, Boolean(tokens?.length));
    if (tokens?.length === 0) failOnBadLogits(sequence, pipeline);
    if (!tokens?.length) return;

    const emitted = sequence.advance(ids.length - drafts, tokens);
    counters.generatedTokens += emitted;
    if (!isDecoding) {
      counters.prefilledTokens += ids.length;
      return;
    }
    const accepted = Math.min(emitted, tokens.length - 1);
    for (const totals of [sequence.stats, counters]) {
      totals.draftsProposed += drafts;
      totals.draftsAccepted += accepted;
    }
    pipeline.drafting?.report(sequence, drafts, accepted);
    if (drafts > 0) await pipeline.commitRows(sequence.id, emitted);
  }

  private async closeSequence(sequence: Sequence): Promise<void> {
    this.pipeline.drafting?.forget(sequence);
    // The next turn of a conversation begins with this one's answer.
    if (sequence.isFinished) await this.snapshots.saveConsumed(sequence);
    await this.pipeline.closeSequence(sequence.id);
    this.scheduler.release(sequence);
  }
}
