// The engine's loop: admit, schedule, run, commit. Prefill, decode and draft checks of all requests share each pass.
import type { SampledToken } from '../gpu-worker/sampling/sample.js';
import { UserError } from '../support/errors.js';
import type { EngineCounters, PrefillProgress } from './status.js';
import { sum } from '../support/units.js';
import { DamagedPass, type PassPart } from './layer-schedule.js';
import type { MemoryPlan } from './memory/plan.js';
import type { Pipeline } from './pipeline.js';
import { chooseSavePoints } from './saved-state/save-points.js';
import type { SavedState } from './saved-state/store.js';
import type { Sequence } from './sequence.js';

interface Turn extends PassPart {
  readonly sequence: Sequence;
  /** Filled during the pass, and kept only if it ends well. */
  readonly saving: readonly SavedState[];
}

export class Scheduler {
  private waiting: Sequence[] = [];
  private active: Sequence[] = [];
  private turns: readonly Turn[] = [];
  private loop: Promise<void> | undefined;
  private closedBy: Error | undefined;

  constructor(
    private readonly pipeline: Pipeline,
    private readonly plan: MemoryPlan,
    private readonly counters: EngineCounters,
  ) {}

  get activeSequences(): number {
    return this.active.length;
  }

  submit(sequence: Sequence): void {
    if (this.closedBy) {
      sequence.fail(this.closedBy);
      return;
    }
    this.waiting.push(sequence);
    this.loop ??= this.run();
  }

  prefillProgress(): PrefillProgress | undefined {
    const prefilling = this.active.filter((sequence) => !sequence.isDecoding && !sequence.isOver);
    const tokens = sum(prefilling.map(({ prefill }) => prefill.length - prefill.from));
    if (tokens === 0) return undefined;
    const done = sum(prefilling.map(({ prefill, consumed }) => consumed - prefill.from));
    const running = sum(
      this.turns.filter(({ sequence }) => prefilling.includes(sequence)).map(({ order }) => order.ids.length),
    );
    return { tokens, fraction: (done + running * this.pipeline.passFraction) / tokens };
  }

  async close(): Promise<void> {
    this.closedBy ??= new UserError('the engine is closed');
    for (const sequence of [...this.waiting, ...this.active]) sequence.fail(this.closedBy);
    await this.loop;
  }

  private async run(): Promise<void> {
    await new Promise(setImmediate); // Requests that arrive together share their first pass.
    while (this.waiting.length + this.active.length > 0) {
      await this.admit();
      try {
        this.turns = await this.schedule();
        if (this.turns.length > 0) await this.step(this.turns);
      } catch (error) {
        for (const { saving } of this.turns) for (const state of saving) this.pipeline.states.discard(state);
        const failed =
          this.pipeline.isLoaded && this.turns.length > 0 ? this.turns.map(({ sequence }) => sequence) : this.active;
        if (error instanceof DamagedPass) await this.startOver(failed);
        else for (const sequence of failed) sequence.fail(error);
      }
      this.turns = [];
      await this.retire();
    }
    this.loop = undefined;
  }

  private async admit(): Promise<void> {
    this.waiting = this.waiting.filter((sequence) => !sequence.isOver);
    for (const sequence of this.waiting.splice(0, this.plan.parallel - this.active.length)) {
      this.active.push(sequence);
      sequence.startClock();
      await this.resume(sequence).catch((error: unknown) => sequence.fail(error));
    }
  }

  private async resume(sequence: Sequence): Promise<void> {
    const { pipeline } = this;
    sequence.consumed = sequence.prefill.from = await pipeline.openSequence(sequence.id, sequence.ids);
    if (sequence.stats.passes === 0) sequence.stats.cachedTokens = sequence.consumed;
    this.counters.cachedTokens += sequence.consumed;
    sequence.savePoints = chooseSavePoints(sequence, pipeline.states.longestOverlap(sequence.ids));
  }

  /** KDA's state cannot be rewound past a bad pass, so it is built again. */
  private async startOver(sequences: readonly Sequence[]): Promise<void> {
    for (const sequence of sequences.filter(({ isOver }) => !isOver)) {
      sequence.startOver();
      await this.pipeline.closeSequence(sequence.id, []);
      await this.resume(sequence).catch((error: unknown) => sequence.fail(error));
    }
  }

  /** Decoding sequences come first; prompts share the rows that are left, in order of arrival. */
  private async schedule(): Promise<Turn[]> {
    const running = this.active.filter((sequence) => !sequence.isOver);
    const turns: Turn[] = [];
    for (const sequence of running.filter(({ isDecoding }) => isDecoding)) {
      const drafts = sequence.room > 1 ? await this.pipeline.drafting?.propose(sequence, sequence.room - 1) : [];
      turns.push(this.turnOf(sequence, 1, drafts ?? []));
    }
    let room = this.plan.passRows - sum(turns.map(({ order }) => order.ids.length));
    for (const sequence of running.filter(({ isDecoding }) => !isDecoding)) {
      const rows = Math.min(room, sequence.prefill.length - sequence.consumed);
      if (rows > 0) turns.push(this.turnOf(sequence, rows, []));
      room -= rows;
    }
    return turns;
  }

  private turnOf(sequence: Sequence, rows: number, drafts: readonly number[]): Turn {
    const { id, ids, consumed, rule, signal, isDecoding } = sequence;
    const saving = sequence.savePoints
      .filter((length) => length > consumed && length <= consumed + rows)
      .flatMap((length) => this.pipeline.states.reserve(ids.slice(0, length)) ?? []);
    const order = {
      sequence: id,
      ids: [...ids.slice(consumed, consumed + rows), ...drafts],
      drafts: drafts.length,
      rule,
      snapshots: saving.map(({ snapshot }) => snapshot),
    };
    return { sequence, order, length: ids.length + drafts.length, signal, isDecoding, saving };
  }

  private async step(turns: readonly Turn[]): Promise<void> {
    const startedAt = performance.now();
    const choices = await this.pipeline.runPass(turns);
    this.turns = [];
    await Promise.all(turns.map((turn) => this.commit(turn, choices.get(turn.sequence.id))));
    if (turns.every(({ isDecoding }) => isDecoding)) {
      const rows = sum(turns.map(({ order }) => order.ids.length));
      this.pipeline.drafting?.reportCost({
        rows,
        sequences: turns.length,
        seconds: (performance.now() - startedAt) / 1000,
      });
    }
  }

  private async commit(
    { sequence, order, isDecoding, saving }: Turn,
    choices: SampledToken[] | undefined,
  ): Promise<void> {
    const { pipeline, counters } = this;
    for (const state of saving) pipeline.states[choices?.length ? 'publish' : 'discard'](state);
    if (!choices) return;
    if (choices.length === 0) {
      // The cause may be a bad expert from an unverified holder, which must not outlive this request.
      pipeline.experts.cache.clear();
      sequence.fail(new UserError('the model produced NaN or infinity; check its files with "deltafin doctor --deep"'));
      return;
    }

    sequence.stats.passes++;
    if (!isDecoding) counters.prefilledTokens += order.ids.length;
    const isPromptUnfinished = sequence.consumed + order.ids.length < sequence.prefill.length;
    const emitted = sequence.accept(isPromptUnfinished ? [] : choices);
    counters.generatedTokens += emitted;
    sequence.consumed += isDecoding ? emitted : order.ids.length;
    if (!isDecoding) return;

    const accepted = Math.min(emitted, choices.length - 1);
    for (const totals of [sequence.stats, counters]) {
      totals.draftsProposed += order.drafts;
      totals.draftsAccepted += accepted;
    }
    pipeline.drafting?.report(sequence, order.drafts, accepted);
    if (order.drafts > 0) await pipeline.commitRows(sequence.id, emitted);
  }

  private async retire(): Promise<void> {
    for (const sequence of this.active.filter(({ isOver }) => isOver)) {
      this.pipeline.drafting?.forget(sequence);
      // The next turn of a conversation begins with this one's answer.
      await this.pipeline.closeSequence(
        sequence.id,
        sequence.isFinished ? sequence.ids.slice(0, sequence.consumed) : [],
      );
      this.active.splice(this.active.indexOf(sequence), 1);
    }
  }
}
