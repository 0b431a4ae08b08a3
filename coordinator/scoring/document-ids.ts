// Turns a document, as a line of `score`'s input or a library call gives it, into token ids.
import { encodeChat, renderChat } from '../../model/chat/index.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { UserError } from '../../support/errors.js';
import { checkType, describeValue } from '../checks.js';

/** A text, token ids, or an OpenAI chat request, which may also have `tools` and `reasoning_effort`. */
export type Document =
  | string
  | { readonly text: string }
  | { readonly ids: readonly number[] }
  | { readonly messages: readonly object[]; readonly [field: string]: unknown };

/** A chat that ends with a whole answer is taken up to there. Any other also has the tags that open the next answer. */
function chatIds(tokenizer: Tokenizer, messages: readonly Record<string, unknown>[], json: string): number[] {
  const { ids, boundaries } = encodeChat(tokenizer, renderChat(json));
  const last = messages.at(-1);
  const isAnswered = last?.role === 'assistant' && last.partial !== true && last.prefix !== true;
  return isAnswered ? ids.slice(0, boundaries.at(-1)) : ids;
}

/** `json` is the text that `document` was parsed from, if any. It keeps key orders and digits that reach a chat's prompt. */
export function documentIds(tokenizer: Tokenizer, document: unknown, json?: string): number[] {
  if (typeof document === 'string') return tokenizer.encode(document, false);
  const fields = Object(document) as Record<string, unknown>;
  const [text, ids, messages] = ['text', 'ids', 'messages'].map((name) => fields[name] ?? undefined);
  if ([text, ids, messages].filter((value) => value !== undefined).length !== 1)
    throw new UserError(`a document must have one of text, ids and messages, unlike ${describeValue(document)}`);
  checkType('text', text, 'a string');
  checkType('ids', ids, 'a list of numbers');
  checkType('messages', messages, 'a list of objects');
  if (text !== undefined) return tokenizer.encode(text as string, false);
  if (ids !== undefined) return [...(ids as number[])];
  return chatIds(tokenizer, messages as Record<string, unknown>[], json ?? JSON.stringify(document));
}
