// Turns what a user typed into a prompt, and says how its answer is to be read.
import { encodeChat, renderChat } from '../model/chat/index.js';
import { UserError } from '../support/errors.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { ReplyOptions } from './reply.js';

export interface Prompt {
  readonly ids: readonly number[];
  readonly boundaries?: readonly number[];
  readonly reply: ReplyOptions;
}

/** Special spellings in the text stay text. */
export const textPrompt = (tokenizer: Tokenizer, text: string): Prompt => idPrompt(tokenizer.encode(text, false));

export const idPrompt = (ids: readonly number[]): Prompt => ({ ids, reply: { format: 'text' } });

/** `request` is an OpenAI chat request. */
export function chatPrompt(tokenizer: Tokenizer, request: object): Prompt {
  const rendered = renderChat(JSON.stringify(request));
  return { ...encodeChat(tokenizer, rendered), reply: { format: 'chat', thinking: rendered.thinking } };
}

function questionPrompt(tokenizer: Tokenizer, question: string, effort: string | undefined): Prompt {
  if (question.trim() === '') throw new UserError('the prompt is empty');
  return chatPrompt(tokenizer, { messages: [{ role: 'user', content: question }], reasoning_effort: effort });
}

/** Text or ids, to be continued or, with `chat`, answered. Ids are then a chat that is rendered already. */
export function commandPrompt(
  tokenizer: Tokenizer,
  given: string | readonly number[],
  { chat, reasoningEffort }: { readonly chat?: boolean; readonly reasoningEffort?: string },
): Prompt {
  if (typeof given === 'string')
    return chat ? questionPrompt(tokenizer, given, reasoningEffort) : textPrompt(tokenizer, given);
  return chat ? { ids: given, reply: { format: 'chat', thinking: reasoningEffort !== 'none' } } : idPrompt(given);
}
