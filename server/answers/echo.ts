// Repeats a request's prompts ahead of its answers, with their tokens' log-probabilities if those are asked for. All the
// prompts are scored together, so that a list of them costs a few passes however small --parallel is.
import type { ReplyItem } from '../../coordinator/reply.js';
import { scoreDocuments, type Score } from '../../coordinator/scoring/documents.js';
import type { Engine, GeneratedToken, TokenLogprobs } from '../../coordinator/types.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import type { PreparedPrompt, Work } from '../preparation/prepared-request.js';

export interface EchoedPrompt {
  /** One for each token of the prompt. The first has no log-probability, since nothing comes before it. */
  readonly items: ReplyItem[];
  /** The whole answer, if scoring has given it away. */
  readonly answer?: GeneratedToken;
}

function logprobsAt({ tokenLogprobs, topIds, topLogprobs }: Score, at: number, top: number): TokenLogprobs | undefined {
  const logprob = tokenLogprobs[at];
  if (logprob === null) return undefined;
  return { logprob, topIds: topIds?.[at]?.slice(0, top) ?? [], topLogprobs: topLogprobs?.[at]?.slice(0, top) ?? [] };
}

export class Echo {
  private scores?: Promise<Score[]>;

  constructor(
    private readonly engine: Engine,
    private readonly tokenizer: Tokenizer,
    private readonly work: Work,
  ) {}

  get usedEngine(): boolean {
    return this.scores !== undefined;
  }

  async of(promptIndex: number, signal: AbortSignal): Promise<EchoedPrompt> {
    const prompt = this.work.prompts[promptIndex];
    const top = this.work.generation.logprobs ?? 0;
    const isScored = this.work.generation.logprobs !== undefined;
    const score = isScored ? (await (this.scores ??= this.scoreAll(signal)))[promptIndex] : undefined;
    const decoder = this.tokenizer.streamDecoder();
    const items = Array.from(prompt.ids, (id, at): ReplyItem => {
      const isLast = at === prompt.ids.length - 1;
      return {
        token: { id, logprobs: score && logprobsAt(score, at, top) },
        content: decoder.push(id) + (isLast ? decoder.flush() : ''),
        reasoning: '',
        toolCalls: [],
        finishReason: isLast && prompt.maxNew === 0 ? 'length' : undefined,
      };
    });
    return { items, answer: score && this.scoresItsAnswer(prompt) ? this.likeliestLast(score, top) : undefined };
  }

  /** lm-eval asks for one greedy token. That is the likeliest one at the next position, so no generation is needed. */
  private scoresItsAnswer({ ids, maxNew }: PreparedPrompt): boolean {
    const { temperature, logitBias, repetitionPenalty } = this.work.generation;
    const isPlainGreedy = !temperature && !logitBias && !repetitionPenalty;
    return maxNew === 1 && isPlainGreedy && ids.length + 1 < this.engine.info.context;
  }

  private likeliestLast(score: Score, top: number): GeneratedToken | undefined {
    const last = logprobsAt(score, score.ids.length - 1, Infinity);
    if (!last) return undefined;
    const { topIds, topLogprobs } = last;
    const logprobs = { logprob: topLogprobs[0], topIds: topIds.slice(0, top), topLogprobs: topLogprobs.slice(0, top) };
    return { id: topIds[0], logprobs, finish: this.tokenizer.stopIds.includes(topIds[0]) ? 'stop' : 'length' };
  }

  private async scoreAll(signal: AbortSignal): Promise<Score[]> {
    const { prompts, generation } = this.work;
    // Any token will do to hold the answer's position, since only that position's likeliest tokens are read.
    const documents = prompts.map((prompt) => [...prompt.ids, ...(this.scoresItsAnswer(prompt) ? [0] : [])]);
    const logprobs = Math.max(1, generation.logprobs ?? 0);
    const scores: Score[] = [];
    for await (const score of scoreDocuments(this.engine, documents, { logprobs, signal })) scores.push(score);
    return scores;
  }
}
