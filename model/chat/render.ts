// Turns a conversation into K3's prompt, token for token as Moonshot's renderer does.
import { Marker } from '../stop-ids.js';
import type { Tokenizer } from '../tokenizer.js';
import { readChat } from './chat-request.js';
import { partialMessage, type Conversation, type Message } from './conversation.js';
import { renderMessages, renderTurnStart } from './messages.js';
import { effortNote, jsonObjectNote, jsonSchemaNote, mustCallNote, mustNotCallNote, toolsNote } from './notes.js';
import { ChatRequestError } from './request-fields.js';
import { joinBodyTexts, type PromptText } from './segments.js';

export interface RenderedChat {
  readonly segments: readonly PromptText[];
  /** Whether the prompt leaves the model inside its `think` element. */
  readonly thinking: boolean;
  /** How many system messages begin the prompt, the renderer's own included. */
  readonly preamble: number;
}

function toolChoiceNote({ toolChoice }: Conversation): PromptText[] {
  if (toolChoice === 'required') return mustCallNote();
  return toolChoice === 'none' ? mustNotCallNote() : [];
}

function formatNote({ format }: Conversation): PromptText[] {
  if (!format) return [];
  return format.schema === undefined ? jsonObjectNote() : jsonSchemaNote(format.schema);
}

function leadingSystemMessages(messages: readonly Message[]): number {
  const first = messages.findIndex(({ role }) => role !== 'system' && role !== 'more-tools');
  return first < 0 ? messages.length : first;
}

export function renderConversation(conversation: Conversation): RenderedChat {
  const { tools, effort = 'max' } = conversation;
  const thinking = effort !== 'none';
  const partial = partialMessage(conversation);
  const messages = partial ? conversation.messages.slice(0, -1) : conversation.messages;
  const notes = [
    ...(tools.length > 0 ? [toolsNote(tools.map((tool) => tool.declaration))] : []),
    ...(thinking ? [effortNote(effort)] : []),
  ];
  const turn = renderTurnStart(thinking, partial);
  const segments = [
    ...notes.flat(),
    ...renderMessages(messages, thinking),
    ...toolChoiceNote(conversation),
    ...formatNote(conversation),
    ...turn.segments,
  ];
  return { segments, thinking: turn.endsInThink, preamble: notes.length + leadingSystemMessages(messages) };
}

/** Renders the raw text of an OpenAI chat request. */
export const renderChat = (rawJson: string): RenderedChat => renderConversation(readChat(rawJson));

/**
 * `boundaries` are the lengths of the prefixes that end a message. The preamble counts as one message, since it is
 * what conversations share. Encoding may stop early once it is past `limit` ids.
 */
export function encodeChat(
  tokenizer: Tokenizer,
  { segments, preamble }: RenderedChat,
  limit = Infinity,
): { ids: number[]; boundaries: number[] } {
  const ids: number[] = [];
  const boundaries: number[] = [];
  for (const [text, allowSpecial, image] of tokenizer.family === 'k3.1' ? joinBodyTexts(segments) : segments) {
    if (image) throw new ChatRequestError(image.param, 'is an image, but only text is supported here');
    const marker = allowSpecial ? tokenizer.specialIds.get(text) : undefined;
    for (const id of marker === undefined ? tokenizer.encode(text, allowSpecial, limit - ids.length) : [marker])
      ids.push(id);
    if (allowSpecial && text === Marker.endOfMessage) boundaries.push(ids.length);
    if (ids.length > limit) break;
  }
  return { ids, boundaries: boundaries.slice(Math.max(0, preamble - 1)) };
}
