// One conversation with the model. Every turn keeps its reasoning, so the engine resumes where the last one ended.
import { Tokenizer } from '../../model/tokenizer.js';
import { generateAnswers, type AnswerSettings } from '../../coordinator/answers.js';
import { chatPrompt } from '../../coordinator/prompt.js';
import type { ReplyItem } from '../../coordinator/reply.js';
import type { Engine, GenerationStats } from '../../coordinator/types.js';

export interface ConversationOptions extends AnswerSettings {
  readonly system?: string;
  readonly reasoningEffort?: string;
}

export interface TurnStats extends GenerationStats {
  readonly promptTokens: number;
  readonly generatedTokens: number;
  readonly isCutShort: boolean;
}

interface Message {
  readonly role: 'system' | 'user' | 'assistant';
  readonly content: string;
  readonly reasoning_content?: string;
}

export class Conversation {
  private readonly tokenizer: Tokenizer;
  private turns: readonly Message[] = [];

  constructor(
    private readonly engine: Engine,
    private readonly options: ConversationOptions,
  ) {
    this.tokenizer = Tokenizer.open(engine.info.modelRoot);
  }

  reset(): void {
    this.turns = [];
  }

  /** A turn that fails or is aborted leaves the conversation as it was. */
  async ask(content: string, signal: AbortSignal, onItem: (item: ReplyItem) => void): Promise<TurnStats> {
    const { system, reasoningEffort, ...settings } = this.options;
    const turns: Message[] = [...this.turns, { role: 'user', content }];
    const messages = system === undefined ? turns : [{ role: 'system', content: system }, ...turns];
    const prompt = chatPrompt(this.tokenizer, { messages, reasoning_effort: reasoningEffort });
    const answers = generateAnswers(this.engine, this.tokenizer, prompt, { ...settings, signal });

    const answer = { content: '', reasoning_content: '' };
    const counts = { promptTokens: prompt.ids.length, generatedTokens: 0, isCutShort: false };
    for await (const item of answers) {
      answer.content += item.content;
      answer.reasoning_content += item.reasoning;
      counts.generatedTokens++;
      counts.isCutShort = item.finishReason === 'length';
      onItem(item);
    }
    this.turns = [...turns, { role: 'assistant', ...answer }];
    return { ...answers.stats[0], ...counts };
  }
}
