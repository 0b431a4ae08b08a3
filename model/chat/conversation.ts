// Declares the neutral conversation: the one form that every API's request is read into, and the renderer's only input.
// A `param` is the request field that a value came from, in that API's spelling, so that a refusal can name it.
import type { Json, JsonObject } from './json-reader.js';

export interface ImagePart {
  readonly type: 'image';
  /** As it was given. Only a data URL is ever read. */
  readonly url: string;
  readonly param: string;
}

/** One piece of a message's content. */
export type Part = { readonly type: 'text'; readonly text: string } | ImagePart;

export interface Schema {
  /** A JSON Schema. When it is absent, any JSON object will do. */
  readonly schema?: Json;
  /** A strict schema is enforced or refused. */
  readonly strict: boolean;
  readonly param: string;
}

export interface Tool extends Schema {
  readonly name: string;
  /** What the prompt shows: a function tool, in the shape of OpenAI's chat API. */
  readonly declaration: Json;
}

export interface Call {
  readonly id?: string;
  readonly name: string;
  /** JSON text, or an object. */
  readonly arguments: string | JsonObject;
  readonly param: string;
}

export interface TextMessage {
  readonly role: 'system' | 'user';
  readonly name?: string;
  readonly content: readonly Part[];
}

export interface AssistantMessage {
  readonly role: 'assistant';
  readonly name?: string;
  readonly reasoning: string;
  readonly content: readonly Part[];
  readonly calls: readonly Call[];
  /** When it is the last message, the model continues it instead of starting a new turn. */
  readonly partial?: boolean;
}

export interface ToolResult {
  readonly role: 'tool';
  readonly callId?: string;
  readonly name?: string;
  readonly content: readonly Part[];
  readonly param: string;
}

/** Declares more tools in the middle of a conversation. */
export interface MoreTools {
  readonly role: 'more-tools';
  readonly tools: readonly Tool[];
}

export type Message = TextMessage | AssistantMessage | ToolResult | MoreTools;

export type Effort = 'none' | 'low' | 'high' | 'max';

export interface Conversation {
  readonly messages: readonly Message[];
  readonly tools: readonly Tool[];
  /** How long the model thinks. The default is `max`. */
  readonly effort?: Effort;
  /** The default is `auto`. A name demands exactly one call, of that tool. */
  readonly toolChoice?: 'auto' | 'none' | 'required' | { readonly name: string };
  /** The only tools that may be called in this turn. The prompt still shows them all. */
  readonly allowedTools?: readonly string[];
  /** False allows at most one call. */
  readonly parallelCalls?: boolean;
  /** Demands JSON as the answer's content. */
  readonly format?: Schema;
}

export const textPart = (text: string): Part => ({ type: 'text', text });

export const isImage = (part: Part): part is ImagePart => part.type === 'image';

/** Images are left out. */
export const textOf = (parts: readonly Part[]): string =>
  parts.map((part) => (isImage(part) ? '' : part.text)).join('');

export const isBlank = (parts: readonly Part[]): boolean => parts.every((part) => !isImage(part) && part.text === '');

/** Every tool that the prompt declares. */
export const declaredTools = ({ tools, messages }: Conversation): Tool[] => [
  ...tools,
  ...messages.flatMap((message) => (message.role === 'more-tools' ? message.tools : [])),
];

/** The last message, when the model is to continue it. */
export function partialMessage({ messages }: Conversation): AssistantMessage | undefined {
  const last = messages.at(-1);
  return last?.role === 'assistant' && last.partial && last.calls.length === 0 ? last : undefined;
}
