// Turns an OpenAI chat request into K3's prompt, token for token as Moonshot's renderer does.
import { Marker } from '../stop-ids.js';
import type { Tokenizer } from '../tokenizer.js';
import { JsonNestingError, JsonSyntaxError, readJson, type Json } from './json-reader.js';
import { leadingSystemMessages, renderMessages } from './messages.js';
import { effortNote, jsonObjectNote, jsonSchemaNote, mustCallNote, mustNotCallNote, toolsNote } from './notes.js';
import { ChatRequestError, Fields } from './request-fields.js';
import { openTag, type PromptText } from './segments.js';

export interface RenderedChat {
  readonly segments: readonly PromptText[];
  /** Whether the prompt leaves the model inside its `think` element. */
  readonly thinking: boolean;
  /** How many system messages begin the prompt, the renderer's own included. */
  readonly preamble: number;
}

/** K3 knows three efforts. OpenAI's other names go to the nearest. */
const EFFORTS = new Map(
  Object.entries({ minimal: 'low', low: 'low', medium: 'high', high: 'high', xhigh: 'max', max: 'max' }),
);

function readRequest(rawJson: string): Fields {
  try {
    return new Fields(readJson(rawJson), null);
  } catch (error) {
    if (error instanceof JsonSyntaxError || error instanceof JsonNestingError)
      throw new ChatRequestError(null, error.message);
    throw error;
  }
}

/** The thinking effort as K3 names it, or undefined when thinking is off. */
function effortOf(request: Fields): string | undefined {
  const thinking = request.object('thinking');
  if (thinking?.value('type') === 'disabled') return undefined;
  const [holder, key] =
    thinking && thinking.value('effort') !== null ? [thinking, 'effort'] : [request, 'reasoning_effort'];
  const given = holder.string(key) ?? 'max';
  if (given !== 'none' && !EFFORTS.has(given))
    throw holder.error(key, `must be one of none, ${[...EFFORTS.keys()].join(', ')}`);
  return EFFORTS.get(given);
}

function toolChoiceNote(choice: Json): PromptText[] {
  if (choice === 'required') return mustCallNote();
  return choice === 'none' ? mustNotCallNote() : [];
}

function formatNote(format: Fields | undefined): PromptText[] {
  if (format?.value('type') === 'json_object') return jsonObjectNote();
  if (format?.value('type') !== 'json_schema') return [];
  const wrapper = format.value('json_schema');
  if (!(wrapper instanceof Map)) return jsonSchemaNote(wrapper);
  const key = ['schema', 'json_schema'].find((candidate) => wrapper.has(candidate));
  return jsonSchemaNote(key ? (wrapper.get(key) ?? null) : wrapper);
}

/** Takes the request's raw text, because JSON.parse would lose key order and digits that reach the prompt. */
export function renderChat(rawJson: string): RenderedChat {
  const request = readRequest(rawJson);
  if (request.value('messages') === null) throw request.error('messages', 'is missing');
  const tools = request.array('tools');
  const effort = effortOf(request);
  const thinking = effort !== undefined;
  const notes = [...(tools.length > 0 ? [toolsNote(tools)] : []), ...(thinking ? [effortNote(effort)] : [])];
  const messages = request.objects('messages');
  const segments = [
    ...notes.flat(),
    ...renderMessages(messages, thinking),
    ...toolChoiceNote(request.value('tool_choice')),
    ...formatNote(request.object('response_format')),
    ...openTag('message', { role: 'assistant' }),
    ...openTag(thinking ? 'think' : 'response'),
  ];
  return { segments, thinking, preamble: notes.length + leadingSystemMessages(messages) };
}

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
  for (const [text, allowSpecial] of segments) {
    const marker = allowSpecial ? tokenizer.specialIds.get(text) : undefined;
    for (const id of marker === undefined ? tokenizer.encode(text, allowSpecial, limit - ids.length) : [marker])
      ids.push(id);
    if (allowSpecial && text === Marker.endOfMessage) boundaries.push(ids.length);
    if (ids.length > limit) break;
  }
  return { ids, boundaries: boundaries.slice(Math.max(0, preamble - 1)) };
}
