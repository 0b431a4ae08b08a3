// A reply as OpenAI's two routes spell it, whole or in chunks.
import { isUtf8 } from 'node:buffer';
import type { Tokenizer } from '../../../model/tokenizer.js';
import type { ReplyItem } from '../../../coordinator/reply.js';

/** One answer's `choices[0]`, less `index` and `finish_reason`. It remembers what it has already sent. */
export interface WireFormat {
  readonly idPrefix: string;
  readonly wholeObject: string;
  readonly chunkObject: string;
  /** What a stream starts with, before any token. */
  readonly opening?: object;
  whole(items: readonly ReplyItem[]): object;
  chunk(item: ReplyItem): object;
}

// JSON has no infinity, and this is OpenAI's stand-in.
const finite = (logprob: number): number => Math.max(logprob, -9999);

/** A token that is only part of a character is spelled by its bytes, as OpenAI does. */
function spell(tokenizer: Tokenizer, id: number): { token: string; bytes: number[] } {
  const buffer = Buffer.from(tokenizer.tokenBytes(id));
  const token = isUtf8(buffer) ? buffer.toString() : `bytes:${buffer.toString('hex').replace(/../g, '\\x$&')}`;
  return { token, bytes: [...buffer] };
}

function scores(tokenizer: Tokenizer, items: readonly ReplyItem[]) {
  return items.flatMap(({ token: { id, logprobs } }) => {
    if (!logprobs) return [];
    const score = (scoredId: number, logprob: number) => ({ ...spell(tokenizer, scoredId), logprob: finite(logprob) });
    const likeliest = logprobs.topIds.map((topId, rank) => score(topId, logprobs.topLogprobs[rank]));
    return { ...score(id, logprobs.logprob), top_logprobs: likeliest };
  });
}

const joined = (items: readonly ReplyItem[], field: 'content' | 'reasoning'): string =>
  items.map((item) => item[field]).join('');

export function chatFormat(tokenizer: Tokenizer): WireFormat {
  let callsSent = 0;
  const callsOf = (items: readonly ReplyItem[]): object[] =>
    items
      .flatMap((item) => item.toolCalls)
      .map((call) => ({ id: call.id, type: 'function', function: { name: call.name, arguments: call.arguments } }));
  const logprobsOf = (items: readonly ReplyItem[]): object | null => {
    const content = scores(tokenizer, items);
    return content.length > 0 ? { content, refusal: null } : null;
  };
  return {
    idPrefix: 'chatcmpl',
    wholeObject: 'chat.completion',
    chunkObject: 'chat.completion.chunk',
    opening: { delta: { role: 'assistant', content: '' }, logprobs: null },
    whole(items) {
      const calls = callsOf(items);
      const message = {
        role: 'assistant',
        content: joined(items, 'content'),
        reasoning_content: joined(items, 'reasoning') || undefined,
        tool_calls: calls.length > 0 ? calls : undefined,
        refusal: null,
      };
      return { message, logprobs: logprobsOf(items) };
    },
    chunk(item) {
      const calls = callsOf([item]).map((call) => ({ index: callsSent++, ...call }));
      const delta = {
        content: item.content || undefined,
        reasoning_content: item.reasoning || undefined,
        tool_calls: calls.length > 0 ? calls : undefined,
      };
      return { delta, logprobs: logprobsOf([item]) };
    },
  };
}

export function completionFormat(tokenizer: Tokenizer): WireFormat {
  const decoder = tokenizer.streamDecoder();
  let charactersSent = 0;
  const offsetOf = ({ token }: ReplyItem): number => {
    const offset = charactersSent;
    charactersSent += Array.from(decoder.push(token.id)).length;
    return offset;
  };
  const whole = (items: readonly ReplyItem[]): object => {
    const scored = scores(tokenizer, items);
    const text = joined(items, 'content');
    if (scored.length === 0) return { text, logprobs: null };
    const logprobs = {
      tokens: scored.map(({ token }) => token),
      token_logprobs: scored.map(({ logprob }) => logprob),
      top_logprobs: scored.map((step) => Object.fromEntries(step.top_logprobs.map((top) => [top.token, top.logprob]))),
      text_offset: items.map(offsetOf),
    };
    return { text, logprobs };
  };
  return {
    idPrefix: 'cmpl',
    wholeObject: 'text_completion',
    chunkObject: 'text_completion',
    whole,
    chunk: (item) => whole([item]),
  };
}
