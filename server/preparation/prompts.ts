// Encodes a request's prompt as token ids. A prompt past the context is refused with as little tokenising as possible.
import { ChatRequestError, encodeChat, renderChat, type RenderedChat } from '../../model/chat/index.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { ApiError, badField } from '../api-error.js';
import type { PreparedPrompt, RequestRules } from './prepared-request.js';

function render(rawJson: string): RenderedChat {
  try {
    return renderChat(rawJson);
  } catch (error) {
    if (!(error instanceof ChatRequestError)) throw error;
    throw new ApiError({ status: 400, message: error.message, param: error.param ?? undefined, code: 'invalid_value' });
  }
}

export class PromptEncoder {
  private longestToken?: number;

  constructor(
    private readonly tokenizer: Tokenizer,
    private readonly rules: RequestRules,
  ) {}

  chat(rawJson: string): PreparedPrompt & { readonly thinking: boolean } {
    const rendered = render(rawJson);
    const bytes = rendered.segments.reduce((total, [text]) => total + Buffer.byteLength(text), 0);
    this.checkCouldFit('messages', bytes);
    const { ids, boundaries } = encodeChat(this.tokenizer, rendered, this.rules.context);
    return { ids: this.fitted('messages', ids), boundaries, thinking: rendered.thinking };
  }

  /** Text stays text, whatever special token it spells. Only ids can be control tokens. */
  completion(prompt: string | readonly number[]): PreparedPrompt {
    const { vocabulary, context } = this.rules;
    if (prompt.length === 0) throw badField('prompt', 'it is empty');
    if (typeof prompt === 'string') {
      this.checkCouldFit('prompt', Buffer.byteLength(prompt));
      return { ids: this.fitted('prompt', this.tokenizer.encode(prompt, false, context)) };
    }
    const stranger = prompt.find((id) => id < 0 || id >= vocabulary);
    if (stranger !== undefined) throw badField('prompt', `${stranger} is not a token id from 0 to ${vocabulary - 1}`);
    return { ids: this.fitted('prompt', prompt) };
  }

  private checkCouldFit(param: string, bytes: number): void {
    if (bytes < this.rules.context) return;
    this.longestToken ??= this.findLongestToken();
    this.checkLength(param, Math.ceil(bytes / this.longestToken));
  }

  private findLongestToken(): number {
    let longest = 1;
    for (let id = 0; id < this.tokenizer.size; id++) longest = Math.max(longest, this.tokenizer.tokenBytes(id).length);
    return longest;
  }

  private fitted(param: string, ids: readonly number[]): Uint32Array {
    this.checkLength(param, ids.length);
    return Uint32Array.from(ids);
  }

  private checkLength(param: string, tokens: number): void {
    const { context } = this.rules;
    if (tokens < context) return;
    const problem = `at least ${tokens} tokens, but the maximum context length is ${context} tokens, answer included`;
    throw badField(param, problem, 'context_length_exceeded');
  }
}
