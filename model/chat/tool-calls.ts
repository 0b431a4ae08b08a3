// Renders an assistant message's tool calls, and pairs tool results with them.
import type { Call, ToolResult } from './conversation.js';
import { JsonNestingError, JsonNumber, readLeadingObject, type Json, type JsonMember } from './json-reader.js';
import { spacedJson } from './python-json.js';
import { ChatRequestError } from './request-fields.js';
import { element, text, type PromptText } from './segments.js';

function typeOf(value: Json): string {
  if (value === null) return 'null';
  if (value instanceof JsonNumber) return 'number';
  return Array.isArray(value) ? 'array' : typeof value;
}

const argument = ({ key, value, source }: JsonMember): PromptText[] =>
  element('argument', { key, type: typeOf(value) }, text(typeof value === 'string' ? value : source));

function renderArguments({ arguments: given, param }: Call): PromptText[] {
  if (given instanceof Map)
    return [...given].flatMap(([key, value]) => argument({ key, value, source: spacedJson(value) }));
  if (given === '') return [];
  try {
    return readLeadingObject(given)?.flatMap(argument) ?? element('json', { type: 'object' }, text(given));
  } catch (error) {
    throw error instanceof JsonNestingError ? new ChatRequestError(param, error.message) : error;
  }
}

export function renderCalls(calls: readonly Call[]): PromptText[] {
  const rendered = calls.flatMap((call, index) =>
    element('call', { tool: call.name, index: String(index + 1) }, renderArguments(call)),
  );
  return calls.length > 0 ? element('tools', {}, rendered) : [];
}

/** The calls of the latest assistant message. The model pairs results with them by position. */
export class OpenCalls {
  readonly #positions = new Map<string | undefined, number>();
  #answered = 0;

  constructor(private readonly calls: readonly Call[]) {
    for (const [position, { id }] of calls.entries()) {
      if (id && !this.#positions.has(id)) this.#positions.set(id, position);
    }
  }

  /** Orders and names a run of consecutive tool messages. Their ids count only if every one matches a call. */
  answer(run: readonly ToolResult[]): { result: ToolResult; tool: string; index: number }[] {
    const results = run.map((result) => ({ result, position: this.#positions.get(result.callId) ?? -1 }));
    const allMatch = results.every(({ position }) => position >= 0);
    if (allMatch) results.sort((a, b) => a.position - b.position);
    return results.map(({ result, position }) => {
      const index = ++this.#answered;
      const tool = allMatch ? this.calls[position].name : result.name || this.calls.at(index - 1)?.name;
      if (tool) return { result, tool, index };
      const problem = 'matches no call of the assistant message before it, and the result has no name';
      throw new ChatRequestError(result.param, problem);
    });
  }
}
