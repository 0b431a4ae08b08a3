// One request inside the engine: its tokens so far, and the stream that its caller reads.
import { randomInt } from 'node:crypto';
import type { SampledToken } from '../gpu-worker/sampling/sample.js';
import type { SamplerSettings } from '../gpu-worker/sampling/samplers.js';
import { UserError } from '../support/errors.js';
import { stateKey } from './images/state-key.js';
import { samplingOf } from './sampling.js';
import { Scoring } from './scoring/scoring.js';
import type { GeneratedToken, Generation, GenerationRequest, GenerationStats } from './types.js';

export interface SequenceLimits {
  readonly context: number;
  readonly stopIds: readonly number[];
}

function samplerSettings(request: GenerationRequest): SamplerSettings {
  const { temperature = 0, topP = 1, seed = randomInt(2 ** 47), logprobs, grammar, thinkingBudget } = request;
  return { ...samplingOf(request), temperature, topP, seed, logprobs, grammar, thinkingBudget };
}

export class Sequence implements Generation {
  /** The prompt, then what has been generated. */
  readonly ids: number[];
  /** What its saved states are found by: `ids`, but with its images' hashes in their places. */
  readonly key: number[];
  readonly promptLength: number;
  readonly rule: SamplerSettings;
  readonly scoring: Scoring | undefined;
  readonly stats: GenerationStats = {
    cachedTokens: 0,
    prefillSeconds: 0,
    decodeSeconds: 0,
    passes: 0,
    draftsProposed: 0,
    draftsAccepted: 0,
  };
  /** How many of `ids` are in the device's state. */
  consumed = 0;
  /** Whether the device's state is exactly that of `consumed` tokens. A pass that is cut short leaves it half changed. */
  isStateWhole = false;
  /** How many of the last `ids` are, or may turn out to be, part of a stop string. */
  withheld = 0;
  /** How many of `ids` are to be prefilled, and how many of those a saved state spared. */
  prefill: { readonly length: number; from: number };
  /** The length of a prefix at which it saves its state for requests that are waiting for it, or 0. */
  sharedLength = 0;
  /** True once it has generated its last token. */
  isFinished = false;
  /** True from `pause` until it is admitted again. */
  isPaused = false;
  private readonly maxLength: number;
  private readonly cancellation = new AbortController();
  private readonly unread: GeneratedToken[] = [];
  private wakeReader: (() => void) | undefined;
  private isRead = false;
  /** When the time that `stats` has yet to count began. */
  private uncountedSince: number | undefined;

  constructor(
    readonly id: number,
    readonly request: GenerationRequest,
    private readonly limits: SequenceLimits,
    private readonly submit: (sequence: Sequence) => void,
  ) {
    const { promptIds, writtenIds = [], maxNew = Infinity } = request;
    this.ids = [...promptIds];
    this.key = stateKey(promptIds, request.images);
    this.promptLength = promptIds.length;
    this.maxLength = promptIds.length + Math.max(0, Math.min(maxNew, limits.context - promptIds.length));
    this.scoring = request.scoring && new Scoring(request.scoring, promptIds);
    this.rule = samplerSettings(request);
    if (writtenIds.some((id) => this.append(id))) throw new UserError('the answer to go on with has ended already');
    this.prefill = { length: this.ids.length, from: 0 };
  }

  /** Aborted once the caller has left, or the sequence has failed. */
  get signal(): AbortSignal {
    return this.cancellation.signal;
  }

  get isOver(): boolean {
    return this.isFinished || this.signal.aborted;
  }

  get isDecoding(): boolean {
    return this.ids.length > this.prefill.length;
  }

  /** Whether a grammar or a thinking budget may force some of its tokens. */
  get isConstrained(): boolean {
    return this.rule.grammar !== undefined || this.rule.thinkingBudget !== undefined;
  }

  /** The positions that its state has, or will have once its prompt has run. */
  get positions(): number {
    return this.ids.length - this.promptLength + (this.scoring?.longest ?? this.promptLength);
  }

  /** How many more tokens it may generate. */
  get room(): number {
    return this.maxLength - this.ids.length;
  }

  /** Gives up its place on the device. All its tokens so far become a prompt, from which it goes on with the same bits. */
  pause(): void {
    this.isPaused = true;
  }

  beginAdmission(): void {
    this.uncountedSince ??= performance.now();
    this.isPaused = this.isStateWhole = false;
    this.consumed = this.scoring?.restart() ?? 0;
    this.prefill = { length: this.ids.length, from: this.consumed };
  }

  /** Notes that it is open on the device, where a saved state has supplied `restored` tokens. */
  resumeFrom(restored: number): void {
    this.consumed = this.prefill.from += restored;
    this.isStateWhole = true;
    if (this.stats.passes === 0) this.stats.cachedTokens = Math.min(restored, this.promptLength);
  }

  /**
   * Takes the result of a pass that ran `rows` of its tokens, drafts apart. It emits K3's `tokens` up to the end of the
   * answer, and returns how many that was.
   */
  advance(rows: number, tokens: readonly SampledToken[]): number {
    const now = performance.now();
    this.stats[this.isDecoding ? 'decodeSeconds' : 'prefillSeconds'] += (now - (this.uncountedSince ?? now)) / 1000;
    this.uncountedSince = now;
    this.stats.passes++;
    this.consumed += rows;
    const before = this.ids.length;
    if (this.consumed < before) return 0;
    this.isFinished = this.room === 0; // Only a request that merely scores its prompt has no room yet.
    for (const token of this.isFinished ? [] : tokens) {
      const finish = this.append(token.id);
      this.isFinished = finish !== undefined;
      this.unread.push(finish ? { ...token, finish } : token);
      if (finish) break;
    }
    this.consumed = this.ids.length - 1;
    this.wakeReader?.();
    return this.ids.length - before;
  }

  fail(reason: unknown): void {
    if (!this.isFinished) this.cancellation.abort(reason);
    this.wakeReader?.();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<GeneratedToken> {
    const { signal } = this.request;
    signal?.throwIfAborted();
    if (this.isRead) throw new Error('a generation can be read only once');
    this.isRead = true;
    const onAbort = (): void => this.fail(signal?.reason);
    signal?.addEventListener('abort', onAbort);
    try {
      this.submit(this);
      for (;;) {
        signal?.throwIfAborted();
        const token = this.unread.shift();
        if (token) yield token;
        else if (this.isFinished) return;
        else if (this.signal.aborted) throw this.signal.reason;
        else await new Promise<void>((resolve) => (this.wakeReader = resolve));
        if (token?.finish) return;
      }
    } finally {
      signal?.removeEventListener('abort', onAbort);
      this.fail(new Error('the caller has left'));
    }
  }

  /** Returns why the answer ends with this token, if it does. */
  private append(id: number): GeneratedToken['finish'] {
    const { stopWatch, ignoreStop } = this.request;
    this.ids.push(id);
    this.key.push(id);
    const { ends = false, withheld = 0 } = stopWatch?.(id) ?? {};
    const isStopToken = !ignoreStop && this.limits.stopIds.includes(id);
    // When the answer ends in another way, the text that was withheld is shown after all.
    this.withheld = !ends && (isStopToken || this.room === 0) ? 0 : withheld;
    if (ends || isStopToken) return 'stop';
    return this.room === 0 ? 'length' : undefined;
  }
}
