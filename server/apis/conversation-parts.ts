// Builds the pieces of a neutral conversation that more than one API needs.
import {
  isImage,
  textOf,
  textPart,
  type AssistantMessage,
  type Message,
  type Schema,
} from '../../model/chat/conversation.js';
import type { Effort, Tool } from '../../model/chat/conversation.js';
import type { Json } from '../../model/chat/json-reader.js';
import { ChatRequestError, type Fields } from '../../model/chat/request-fields.js';
import type { ParseContext } from './api.js';

/** Declares a tool in the shape that K3 was trained on. */
export function functionTool(name: string, description: string | undefined, parameters: Schema): Tool {
  const declared = new Map<string, Json>([['name', name]]);
  if (description) declared.set('description', description);
  if (parameters.schema !== undefined) declared.set('parameters', parameters.schema);
  const declaration = new Map<string, Json>([
    ['type', 'function'],
    ['function', declared],
  ]);
  return { name, declaration, ...parameters };
}

export function toolName(tool: Fields): string {
  const name = tool.string('name');
  if (!name) throw tool.error('name', 'is missing');
  return name;
}

export const schemaAt = (holder: Fields, key: string, strict: boolean): Schema => ({
  schema: holder.object(key)?.json,
  strict,
  param: holder.pathOf(key),
});

/** A format with no schema, or with the one that allows anything, asks for any JSON object. */
export function checkedFormat({ schema, strict, param }: Schema): Schema {
  if (schema === undefined || schema === null || schema === true) return { strict: true, param };
  if (!(schema instanceof Map)) throw new ChatRequestError(param, 'must be a JSON Schema, which is an object');
  return { schema, strict, param };
}

export const notText = (part: Fields): ChatRequestError =>
  part.error('type', `is ${part.requiredString('type').slice(0, 60)}, but only text and images are supported`);

/** APIs send one assistant turn as several items or messages. This joins each run of them into one message. */
export function joinTurns(messages: readonly Message[]): Message[] {
  const joined: Message[] = [];
  let run: AssistantMessage[] = [];
  for (const [at, message] of messages.entries()) {
    if (message.role !== 'assistant') {
      joined.push(message);
      continue;
    }
    run.push(message);
    if (messages.at(at + 1)?.role === 'assistant') continue;
    const parts = run.flatMap(({ content }) => content);
    joined.push({
      ...message,
      reasoning: run.map(({ reasoning }) => reasoning).join(''),
      // The model wrote its text as one stretch, and separate parts would be tokenised differently.
      content: parts.some(isImage) ? parts : [textPart(textOf(parts))],
      calls: run.flatMap(({ calls }) => calls),
    });
    run = [];
  }
  return joined;
}

/** The effort of a request that turns thinking on without naming one: the server's default, unless that is `none`. */
export const effortWhenThinking = ({ rules }: ParseContext): Effort | undefined =>
  rules.defaults.reasoningEffort === 'none' ? 'max' : undefined;
