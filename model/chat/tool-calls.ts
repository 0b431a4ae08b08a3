// Renders an assistant message's tool calls, and pairs tool results with them.
import { JsonNestingError, JsonNumber, readLeadingObject, type Json, type JsonMember } from './json-reader.js';
import { spacedJson } from './python-json.js';
import type { Fields } from './request-fields.js';
import { element, text, type PromptText } from './segments.js';

export interface Call {
  readonly id: string | undefined;
  readonly name: string;
  readonly body: readonly PromptText[];
}

function typeOf(value: Json): string {
  if (value === null) return 'null';
  if (value instanceof JsonNumber) return 'number';
  return Array.isArray(value) ? 'array' : typeof value;
}

const argument = ({ key, value, source }: JsonMember): PromptText[] =>
  element('argument', { key, type: typeOf(value) }, text(typeof value === 'string' ? value : source));

function renderArguments(call: Fields): PromptText[] {
  const given = call.value('arguments') ?? '';
  if (given instanceof Map)
    return [...given].flatMap(([key, value]) => argument({ key, value, source: spacedJson(value) }));
  if (typeof given !== 'string') throw call.error('arguments', 'must be a string or an object');
  if (given === '') return [];
  try {
    return readLeadingObject(given)?.flatMap(argument) ?? element('json', { type: 'object' }, text(given));
  } catch (error) {
    throw error instanceof JsonNestingError ? call.error('arguments', error.message) : error;
  }
}

export function readCalls(message: Fields): Call[] {
  return message.objects('tool_calls').map((call) => {
    const target = call.object('function') ?? call;
    const name = target.string('name');
    if (!name) throw target.error('name', 'is missing');
    return { id: call.string('id'), name, body: renderArguments(target) };
  });
}

export function renderCalls(calls: readonly Call[]): PromptText[] {
  const rendered = calls.flatMap(({ name, body }, index) =>
    element('call', { tool: name, index: String(index + 1) }, body),
  );
  return calls.length > 0 ? element('tools', {}, rendered) : [];
}

/** The calls of the latest assistant message. The model pairs results with them by position. */
export class OpenCalls {
  readonly #positions = new Map<string | undefined, number>();
  #answered = 0;

  constructor(private readonly calls: readonly Call[]) {
    for (const [position, { id }] of calls.entries()) {
      if (id !== undefined && !this.#positions.has(id)) this.#positions.set(id, position);
    }
  }

  /** Orders and names a run of consecutive tool messages. Their ids count only if every one matches a call. */
  answer(run: readonly Fields[]): { result: Fields; tool: string; index: number }[] {
    const results = run.map((result) => ({
      result,
      position: this.#positions.get(result.string(result.has('tool_call_id') ? 'tool_call_id' : 'id')) ?? -1,
      ownName: result.string(result.has('tool') ? 'tool' : 'name'),
    }));
    const allMatch = results.every(({ position }) => position >= 0);
    if (allMatch) results.sort((a, b) => a.position - b.position);
    return results.map(({ result, position, ownName }) => {
      const index = ++this.#answered;
      const tool = allMatch ? this.calls[position].name : ownName || this.calls.at(index - 1)?.name;
      if (!tool)
        throw result.error(
          'tool_call_id',
          'matches no call of the assistant message before it, and the result has no name',
        );
      return { result, tool, index };
    });
  }
}
