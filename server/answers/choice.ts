// Writes one choice of an answer. It replays the tokens that are known already, and has the engine generate the rest.
import { stopWatch, streamReply, type ReplyItem } from '../../coordinator/reply.js';
import type { Engine, GeneratedToken, Generation } from '../../coordinator/types.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import type { PreparedPrompt, Work } from '../preparation/prepared-request.js';
import type { Echo } from './echo.js';
import type { ResponseMemo, WrittenAnswer } from './memo.js';
import type { Step } from './steps.js';

export interface ChoiceParts {
  readonly engine: Engine;
  readonly tokenizer: Tokenizer;
  readonly memo: ResponseMemo;
  /** It is set for a request that has its prompts repeated. */
  readonly echo?: Echo;
}

export class Choice {
  readonly prompt: PreparedPrompt;
  /** Which of its prompt's samples this is, from 0. */
  readonly sample: number;
  written: WrittenAnswer;
  readonly items: ReplyItem[] = [];
  private readonly memoKey?: string;
  private readonly tokens: GeneratedToken[] = [];
  private generation?: Generation;

  constructor(
    private readonly parts: ChoiceParts,
    private readonly work: Work,
    private readonly index: number,
    resumeFrom?: readonly GeneratedToken[],
  ) {
    this.prompt = work.prompts[Math.floor(index / work.samples)];
    this.sample = index % work.samples;
    this.memoKey = this.prompt.memoKey && `${this.prompt.memoKey}/${this.isGreedy ? 0 : this.sample}`;
    this.written = resumeFrom ? { tokens: resumeFrom, isFinished: false } : parts.memo.get(this.memoKey);
  }

  get usedEngine(): boolean {
    return this.generation !== undefined || this.parts.echo?.usedEngine === true;
  }

  get cachedTokens(): number {
    return this.usedEngine ? (this.generation?.stats.cachedTokens ?? 0) : this.prompt.ids.length;
  }

  /** The known tokens come at once. `mayGenerate` is awaited before the engine is used. */
  async write(signal: AbortSignal, mayGenerate: () => Promise<unknown>, onStep: (step: Step) => void): Promise<void> {
    const { memo, tokenizer, echo } = this.parts;
    if (echo) {
      await mayGenerate();
      signal.throwIfAborted();
      const { items, answer } = await echo.of(Math.floor(this.index / this.work.samples), signal);
      for (const item of items) onStep({ ...item, choice: this.index, isEcho: true });
      if (this.prompt.maxNew === 0) return;
      if (answer) this.written = { tokens: [answer], isFinished: true };
    }
    memo.watch(this.memoKey, this.tokens);
    try {
      for await (const item of streamReply(this.allTokens(signal, mayGenerate), tokenizer, this.work.reply)) {
        this.items.push(item);
        onStep({ ...item, choice: this.index });
      }
    } catch (error) {
      memo.keep(this.tokens, false);
      throw error;
    }
    // A seeded answer is rarely asked for twice once it has been delivered.
    if (this.isGreedy) memo.keep(this.tokens, true);
    else memo.forget(this.tokens);
  }

  private get isGreedy(): boolean {
    return !this.work.generation.temperature;
  }

  private async *allTokens(signal: AbortSignal, mayGenerate: () => Promise<unknown>): AsyncGenerator<GeneratedToken> {
    yield* this.catchUpWith(this.written);
    if (this.tokens.at(-1)?.finish) return;
    await mayGenerate();
    signal.throwIfAborted();
    // The same request may have been answered, or have got further, while this one waited.
    yield* this.catchUpWith(this.parts.memo.get(this.memoKey));
    if (this.tokens.at(-1)?.finish) return;
    for await (const token of (this.generation = this.generate(signal))) {
      this.tokens.push(token);
      yield token;
    }
  }

  private *catchUpWith({ tokens }: WrittenAnswer): Generator<GeneratedToken> {
    for (const token of tokens.slice(this.tokens.length)) {
      this.tokens.push(token);
      yield token;
    }
  }

  private generate(signal: AbortSignal): Generation {
    const { generation, reply } = this.work;
    const { ids, images, boundaries, maxNew } = this.prompt;
    return this.parts.engine.generate({
      ...generation,
      seed: generation.seed === undefined ? undefined : (generation.seed + this.sample) % 2 ** 53,
      promptIds: Array.from(ids),
      images,
      boundaries,
      maxNew,
      writtenIds: this.tokens.map(({ id }) => id),
      stopWatch: stopWatch(this.parts.tokenizer, reply),
      signal,
    });
  }
}
