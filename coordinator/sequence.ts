// One request inside the engine: its tokens so far, and the stream that its caller reads.
import { randomInt } from 'node:crypto';
import type { SampledToken, ChoiceRule } from '../gpu-worker/sampling/sample.js';
import type { GeneratedToken, Generation, GenerationRequest, GenerationStats } from './types.js';

export interface SequenceLimits {
  readonly context: number;
  readonly stopIds: readonly number[];
}

export class Sequence implements Generation {
  /** The prompt, then what has been generated. */
  readonly ids: number[];
  readonly promptLength: number;
  readonly rule: ChoiceRule;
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
  /** How many of `ids` are to be prefilled, and how many of those a saved state spared. */
  prefill: { readonly length: number; from: number };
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
    const { promptIds, maxNew = Infinity, temperature = 0, topP = 1, seed = randomInt(2 ** 47), logprobs } = request;
    this.ids = [...promptIds];
    this.promptLength = promptIds.length;
    this.prefill = { length: promptIds.length, from: 0 };
    this.maxLength = Math.min(limits.context, promptIds.length + maxNew);
    this.rule = { temperature, topP, seed, logprobs };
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

  /** How many more tokens it may generate. */
  get room(): number {
    return this.maxLength - this.ids.length;
  }

  /** Gives up its state on the device. All its tokens so far become a prompt, from which it goes on with the same bits. */
  pause(): void {
    this.isPaused = true;
  }

  beginAdmission(): void {
    this.uncountedSince ??= performance.now();
    this.isPaused = false;
    this.prefill = { length: this.ids.length, from: 0 };
    this.consumed = 0;
  }

  /** Notes that a saved state has supplied the first `restored` tokens. */
  resumeFrom(restored: number): void {
    this.consumed = this.prefill.from = restored;
    if (this.stats.passes === 0) this.stats.cachedTokens = restored;
  }

  /**
   * Takes the result of a pass that ran `rows` of its tokens, drafts apart. It emits K3's `tokens` up to a stop token or
   * the length limit, and returns how many that was.
   */
  advance(rows: number, tokens: readonly SampledToken[]): number {
    const now = performance.now();
    this.stats[this.isDecoding ? 'decodeSeconds' : 'prefillSeconds'] += (now - (this.uncountedSince ?? now)) / 1000;
    this.uncountedSince = now;
    this.stats.passes++;
    this.consumed += rows;
    const before = this.ids.length;
    if (this.consumed < before) return 0;
    for (const token of tokens) if (!this.isFinished) this.emit(token);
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
        else if (this.signal.aborted) throw this.signal.reason;
        else await new Promise<void>((resolve) => (this.wakeReader = resolve));
        if (token?.finish) return;
      }
    } finally {
      signal?.removeEventListener('abort', onAbort);
      this.fail(new Error('the caller has left'));
    }
  }

  private emit(token: SampledToken): void {
    this.ids.push(token.id);
    const stops = !this.request.ignoreStop && this.limits.stopIds.includes(token.id);
    this.isFinished = stops || this.room === 0;
    this.unread.push(this.isFinished ? { ...token, finish: stops ? 'stop' : 'length' } : token);
  }
}
