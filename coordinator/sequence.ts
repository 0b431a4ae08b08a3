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
  /** Prefix lengths still to be saved, ascending. */
  savePoints: number[] = [];
  isFinished = false;
  private readonly maxLength: number;
  private readonly cancellation = new AbortController();
  private readonly unread: GeneratedToken[] = [];
  private wakeReader: (() => void) | undefined;
  private lastTick = 0;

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

  /** Aborted once nobody wants more of it, or it has failed. */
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

  /** For when the device's state is lost: all of its tokens so far become a prompt. It goes on with the same bits. */
  startOver(): void {
    this.prefill = { length: this.ids.length, from: 0 };
    this.consumed = 0;
  }

  startClock(): void {
    this.lastTick = performance.now();
  }

  /** Emits K3's choices up to a stop token or the length limit, and returns how many that was. */
  accept(choices: readonly SampledToken[]): number {
    const now = performance.now();
    this.stats[this.isDecoding ? 'decodeSeconds' : 'prefillSeconds'] += (now - this.lastTick) / 1000;
    this.lastTick = now;
    const before = this.ids.length;
    for (const choice of choices) {
      this.ids.push(choice.id);
      const stops = !this.request.ignoreStop && this.limits.stopIds.includes(choice.id);
      this.isFinished = stops || this.room === 0;
      this.unread.push(this.isFinished ? { ...choice, finish: stops ? 'stop' : 'length' } : choice);
      if (this.isFinished) break;
    }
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
    if (this.lastTick > 0) throw new Error('a generation can be read only once');
    const onAbort = (): void => this.fail(signal?.reason);
    signal?.addEventListener('abort', onAbort);
    try {
      this.startClock();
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
}
