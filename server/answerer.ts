// Answers a prepared request: from the memo, or from the engine once its turn has come.
import type { Tokenizer } from '../model/tokenizer.js';
import type { RequestMetrics } from '../observability/request-metrics.js';
import { streamReply, type ReplyItem } from '../coordinator/reply.js';
import type { Engine, GeneratedToken } from '../coordinator/types.js';
import type { ResponseMemo } from './memo.js';
import type { PreparedRequest } from './preparation/prepared-request.js';
import type { RequestQueue } from './queue.js';

export interface Answer {
  readonly items: readonly ReplyItem[];
  readonly cachedTokens: number;
  readonly outcome: 'completed' | 'memo';
}

export interface Question {
  readonly request: PreparedRequest;
  /** `performance.now()` when the request arrived. */
  readonly arrivedAt: number;
  readonly signal: AbortSignal;
  /** Gets each item of the reply. It is never called before `answer` has returned. */
  readonly onItem: (item: ReplyItem) => void;
}

export class Answerer {
  constructor(
    private readonly engine: Engine,
    private readonly tokenizer: Tokenizer,
    private readonly queue: RequestQueue,
    private readonly memo: ResponseMemo,
    private readonly metrics: RequestMetrics,
  ) {}

  /** Throws at once, rather than rejecting, when the queue is full. */
  answer(question: Question): Promise<Answer> {
    const stopWaiting = this.metrics.queueWait.startTimer();
    return (
      this.recall(question) ??
      this.queue.admit(question.signal, () => {
        stopWaiting();
        // The same request may have been answered while this one waited.
        return this.recall(question) ?? this.generate(question);
      })
    );
  }

  private recall(question: Question): Promise<Answer> | undefined {
    const { memoKey, prompt } = question.request;
    const tokens = this.memo.get(memoKey);
    if (!tokens) return undefined;
    return this.relay(tokens, question).then((items) => ({ items, cachedTokens: prompt.ids.length, outcome: 'memo' }));
  }

  private async generate(question: Question): Promise<Answer> {
    const { request, signal } = question;
    const generation = this.engine.generate({
      ...request.generation,
      promptIds: Array.from(request.prompt.ids),
      boundaries: request.prompt.boundaries,
      signal,
    });
    const items = await this.relay(generation, question);
    const tokens = items.map((item) => item.token);
    this.memo.set(request.memoKey, tokens);
    return { items, cachedTokens: generation.stats.cachedTokens, outcome: 'completed' };
  }

  private async relay(
    tokens: AsyncIterable<GeneratedToken> | Iterable<GeneratedToken>,
    { request, arrivedAt, onItem }: Question,
  ): Promise<ReplyItem[]> {
    const items: ReplyItem[] = [];
    for await (const item of streamReply(tokens, this.tokenizer, request.reply)) {
      if (items.length === 0) this.metrics.firstToken.observe((performance.now() - arrivedAt) / 1000);
      items.push(item);
      onItem(item);
    }
    return items;
  }
}
