// Implements --restore-reasoning. The server remembers the turns that it wrote, and puts their reasoning back when a
// client's history has dropped or trimmed it. A turn is found by its visible text and by all that came before it.
import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { ReplyItem } from '../../coordinator/reply.js';
import {
  isImage,
  textOf,
  textPart,
  type AssistantMessage,
  type Call,
  type Message,
} from '../../model/chat/conversation.js';
import { readJson, writeJson } from '../../model/chat/json-reader.js';
import { sortedJson } from '../../model/chat/python-json.js';
import type { Recall } from '../preparation/recall.js';
import { joined } from './steps.js';

const MAX_CHARACTERS = 32 * 2 ** 20;
const ENTRY_CHARACTERS = 128;

interface WrittenTurn {
  readonly reasoning: string;
  readonly content: string;
}

/** Clients parse arguments and write them again, which may change their spacing, key order and numbers' spelling. */
function normalArguments(given: Call['arguments']): string {
  const text = typeof given === 'string' ? given : writeJson(given);
  try {
    return sortedJson(readJson(JSON.stringify(JSON.parse(text || '{}'))));
  } catch {
    return text;
  }
}

const chained = (key: string, visible: unknown[]): string =>
  createHash('sha256').update(key).update(JSON.stringify(visible)).digest('base64');

const turnKey = (key: string, content: string, calls: readonly Omit<Call, 'param'>[]): string =>
  chained(key, ['assistant', content.trim(), calls.map((call) => [call.name, normalArguments(call.arguments)])]);

function keyAfter(key: string, message: Message): string {
  if (message.role === 'more-tools') return key;
  const content = textOf(message.content);
  const images = message.content.filter(isImage).map(({ url }) => url);
  if (message.role !== 'assistant' || images.length > 0) return chained(key, [message.role, content, ...images]);
  return turnKey(key, content, message.calls);
}

function restored(message: AssistantMessage, { reasoning, content }: WrittenTurn): AssistantMessage {
  // OpenAI's stream helpers keep only the last piece of the reasoning.
  const isEdited = !reasoning.trim().endsWith(message.reasoning.trim());
  return isEdited ? message : { ...message, reasoning, content: [textPart(content)] };
}

/** Runs on a preparation thread. `historyKey` is what the answer to these messages will be remembered under. */
export async function restoreReasoning(
  messages: readonly Message[],
  recall: Recall,
): Promise<{ messages: Message[]; historyKey: string }> {
  let historyKey = '';
  const keys = messages.map((message) => (historyKey = keyAfter(historyKey, message)));
  const turns = await recall('turn', keys);
  const restore = (message: Message, at: number): Message => {
    const turn = turns[at];
    return turn && message.role === 'assistant' && !message.partial
      ? restored(message, JSON.parse(turn) as WrittenTurn)
      : message;
  };
  return { messages: messages.map(restore), historyKey };
}

export class ReasoningMemory {
  private readonly turns = new LRUCache<string, string>({
    maxSize: MAX_CHARACTERS,
    sizeCalculation: (turn) => ENTRY_CHARACTERS + turn.length,
  });

  remember(historyKey: string | undefined, items: readonly ReplyItem[]): void {
    if (historyKey === undefined) return;
    const turn: WrittenTurn = { reasoning: joined(items, 'reasoning'), content: joined(items, 'content') };
    const calls = items.flatMap((item) => item.toolCalls);
    this.turns.set(turnKey(historyKey, turn.content, calls), JSON.stringify(turn));
  }

  /** The turn as JSON text. */
  find(key: string): string | undefined {
    return this.turns.get(key);
  }
}
