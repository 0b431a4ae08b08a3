// Encodes a request's prompt as token ids. A prompt past the limit is refused with as little tokenising as possible.
import { encodeChat, type RenderedChat } from '../../model/chat/index.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import type { PromptImage } from '../../model/vision/picture.js';
import { badField } from '../api-error.js';

export interface EncodedPrompt {
  readonly ids: Uint32Array;
  readonly images?: readonly PromptImage[];
  readonly boundaries?: readonly number[];
}

export interface TokenLimit {
  /** A prompt must have fewer tokens than this. */
  readonly tokens: number;
  /** Words the limit for a refusal. */
  readonly description: string;
}

export const contextLimit = (context: number): TokenLimit => ({
  tokens: context,
  description: `the maximum context length is ${context} tokens, answer included; shorten it, or raise the server’s --context`,
});

const longestTokens = new WeakMap<Tokenizer, number>();

function longestTokenOf(tokenizer: Tokenizer): number {
  let longest = longestTokens.get(tokenizer);
  if (longest !== undefined) return longest;
  longest = 1;
  for (let id = 0; id < tokenizer.size; id++) longest = Math.max(longest, tokenizer.tokenBytes(id).length);
  longestTokens.set(tokenizer, longest);
  return longest;
}

export function checkTokenIds(param: string, ids: readonly number[], vocabulary: number): void {
  const stranger = ids.find((id) => !Number.isInteger(id) || id < 0 || id >= vocabulary);
  if (stranger !== undefined) throw badField(param, `${stranger} is not a token id from 0 to ${vocabulary - 1}`);
}

export class PromptEncoder {
  /** `param` is the request field that holds the prompt. */
  constructor(
    private readonly tokenizer: Tokenizer,
    private readonly limit: TokenLimit,
    private readonly param: string,
  ) {}

  chat(rendered: RenderedChat): EncodedPrompt {
    this.checkCouldFit(rendered.segments.reduce((total, [text]) => total + Buffer.byteLength(text), 0));
    const { ids, boundaries } = encodeChat(this.tokenizer, rendered, this.limit.tokens);
    return { ...this.ids(ids), boundaries };
  }

  text(text: string, allowSpecial: boolean): EncodedPrompt {
    this.checkCouldFit(Buffer.byteLength(text));
    return this.ids(this.tokenizer.encode(text, allowSpecial, this.limit.tokens));
  }

  ids(ids: readonly number[]): EncodedPrompt {
    this.checkLength(ids.length);
    return { ids: Uint32Array.from(ids) };
  }

  private checkCouldFit(bytes: number): void {
    if (bytes >= this.limit.tokens) this.checkLength(Math.ceil(bytes / longestTokenOf(this.tokenizer)));
  }

  private checkLength(tokens: number): void {
    if (tokens < this.limit.tokens) return;
    throw badField(this.param, `at least ${tokens} tokens, but ${this.limit.description}`, 'context_length_exceeded');
  }
}
