// One conversation with the model. Every turn keeps its reasoning, so the engine resumes where the last one ended.
import { Tokenizer } from '../../model/tokenizer.js';
import { imagePartOfFile } from '../../model/vision/data-url.js';
import { ImageReader } from '../../model/vision/image-reader.js';
import { generateAnswers, type AnswerSettings } from '../../coordinator/answers.js';
import { enforcedChatPrompt, question } from '../../coordinator/prompt.js';
import type { ReplyItem } from '../../coordinator/reply.js';
import type { Engine, GenerationStats } from '../../coordinator/types.js';
import { warn } from '../common/terminal.js';

export interface ConversationOptions extends AnswerSettings {
  readonly system?: string;
  readonly imageMaxTokens?: number;
  readonly reasoningEffort?: string;
}

export interface TurnStats extends GenerationStats {
  readonly promptTokens: number;
  readonly generatedTokens: number;
  readonly isCutShort: boolean;
}

interface Message {
  readonly role: 'system' | 'user' | 'assistant';
  readonly content: string | readonly object[];
  readonly reasoning_content?: string;
}

export class Conversation {
  private readonly tokenizer: Tokenizer;
  private turns: readonly Message[] = [];
  /** The images for the next message. */
  private attached: object[] = [];

  constructor(
    private readonly engine: Engine,
    private readonly options: ConversationOptions,
  ) {
    this.tokenizer = Tokenizer.open(engine.info.modelRoot);
  }

  reset(): void {
    this.turns = [];
    this.attached = [];
  }

  async attach(imageFile: string): Promise<void> {
    this.attached.push(await imagePartOfFile(imageFile));
  }

  /** A turn that fails or is aborted leaves the conversation as it was. */
  async ask(content: string, signal: AbortSignal, onItem: (item: ReplyItem) => void): Promise<TurnStats> {
    const { system, reasoningEffort, imageMaxTokens, ...settings } = this.options;
    const turns: Message[] = [...this.turns, question(content, this.attached.splice(0))];
    const messages = system === undefined ? turns : [{ role: 'system', content: system }, ...turns];
    const images = new ImageReader(this.tokenizer, this.engine.info.modelRoot, imageMaxTokens);
    const request = { messages, reasoning_effort: reasoningEffort };
    const prompt = await enforcedChatPrompt(this.tokenizer, request, warn, { images });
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
