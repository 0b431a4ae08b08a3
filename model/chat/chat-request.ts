// Reads a request in the shape of OpenAI's chat API into a conversation, by the rules of Moonshot's renderer.
import { textPart, type Call, type Conversation, type Effort, type Message, type Part } from './conversation.js';
import type { Schema, Tool } from './conversation.js';
import type { Json } from './json-reader.js';
import { readFields, type Fields } from './request-fields.js';

const ROLES = ['system', 'developer', 'user', 'assistant', 'tool'] as const;

/** K3 knows three efforts. OpenAI's other names go to the nearest. */
const EFFORTS = new Map<string, Effort>([
  ['none', 'none'],
  ['minimal', 'low'],
  ['low', 'low'],
  ['medium', 'high'],
  ['high', 'high'],
  ['xhigh', 'max'],
  ['max', 'max'],
]);

export function readEffort(holder: Fields | undefined, key: string): Effort | undefined {
  if (holder?.string(key) === undefined) return undefined;
  return EFFORTS.get(holder.oneOf(key, [...EFFORTS.keys()]));
}

export function readChatEffort(request: Fields): Effort | undefined {
  const thinking = request.object('thinking');
  if (thinking?.value('type') === 'disabled') return 'none';
  return readEffort(thinking, 'effort') ?? readEffort(request, 'reasoning_effort');
}

/** Reads a field that holds an image's URL, bare or in an object. */
export function readImage(part: Fields, key: string): Part {
  const url = part.value(key) instanceof Map ? part.object(key)?.requiredString('url') : undefined;
  return { type: 'image', url: url ?? part.requiredString(key), param: part.path ?? key };
}

function readPart(part: Fields): Part {
  const type = part.requiredString('type');
  if (type === 'image' || type === 'image_url') return readImage(part, type);
  return textPart(part.requiredString(type === 'refusal' && !part.has('text') ? 'refusal' : 'text'));
}

/** Reads a field that holds either a string or a list of parts. */
export function readContent(source: Fields, key: string, partsOf: (part: Fields) => Part | Part[]): Part[] {
  const value = source.value(key) ?? '';
  if (typeof value === 'string') return [textPart(value)];
  if (!Array.isArray(value)) throw source.error(key, 'must be a string or an array of parts');
  return source.objects(key).flatMap(partsOf);
}

export function readArguments(call: Fields, key: string): Pick<Call, 'arguments' | 'param'> {
  const given = call.value(key) ?? '';
  if (typeof given !== 'string' && !(given instanceof Map)) throw call.error(key, 'must be a string or an object');
  return { arguments: given, param: call.pathOf(key) };
}

function readCall(call: Fields): Call {
  const target = call.object('function') ?? call;
  const name = target.string('name');
  if (!name) throw target.error('name', 'is missing');
  return { id: call.string('id'), name, ...readArguments(target, 'arguments') };
}

const member = (value: Json | undefined, key: string): Json | undefined =>
  value instanceof Map ? (value.get(key) ?? undefined) : undefined;

/** The prompt shows each tool as it was sent, whatever its shape. */
export function readTools(holder: Fields): Tool[] {
  return holder.array('tools').map((declaration, index) => {
    const [name, schema, strict] = ['name', 'parameters', 'strict'].map((key) =>
      member(member(declaration, 'function'), key),
    );
    const param = `${holder.pathOf('tools')}[${index}].function.parameters`;
    return { name: typeof name === 'string' ? name : '', declaration, schema, strict: strict === true, param };
  });
}

/** Reads everything of a message but its own `tools`. */
export function readMessage(source: Fields): Message {
  const role = source.oneOf('role', ROLES);
  const content = readContent(source, 'content', readPart);
  if (role === 'tool') {
    const callId = source.string(source.has('tool_call_id') ? 'tool_call_id' : 'id');
    const name = source.string(source.has('tool') ? 'tool' : 'name');
    return { role, callId, name, content, param: source.pathOf('tool_call_id') };
  }
  const name = source.string('name') || undefined;
  if (role !== 'assistant') return { role: role === 'user' ? role : 'system', name, content };
  const [preferred, other = ''] = [source.string('reasoning_content'), source.string('reasoning')];
  const calls = source.objects('tool_calls').map(readCall);
  const partial = source.value('partial') === true || source.value('prefix') === true;
  return { role, name, reasoning: preferred || other, content, calls, partial };
}

/** Moonshot's renderer drops the text of a system message that declares tools. */
function readMessageOrTools(source: Fields): Message {
  const tools = ['system', 'developer'].includes(source.requiredString('role')) ? readTools(source) : [];
  return tools.length > 0 ? { role: 'more-tools', tools } : readMessage(source);
}

export function readFormat(request: Fields): Schema | undefined {
  const format = request.object('response_format');
  if (format?.value('type') === 'json_object') return { strict: true, param: 'response_format' };
  if (format?.value('type') !== 'json_schema') return undefined;
  const wrapper = format.value('json_schema');
  const strict = member(wrapper, 'strict') === true;
  const key = ['schema', 'json_schema'].find((candidate) => wrapper instanceof Map && wrapper.has(candidate));
  if (key === undefined) return { schema: wrapper, strict, param: format.pathOf('json_schema') };
  return { schema: member(wrapper, key) ?? null, strict, param: format.pathOf(`json_schema.${key}`) };
}

function readToolChoice(choice: Json): Conversation['toolChoice'] {
  const name = member(member(choice, 'function'), 'name');
  if (typeof name === 'string') return { name };
  return choice === 'required' || choice === 'none' ? choice : 'auto';
}

/** Takes the request's raw text, because JSON.parse would lose key order and digits that reach the prompt. */
export function readChat(rawJson: string): Conversation {
  const request = readFields(rawJson);
  if (request.value('messages') === null) throw request.error('messages', 'is missing');
  return {
    tools: readTools(request),
    effort: readChatEffort(request),
    messages: request.objects('messages').map(readMessageOrTools),
    toolChoice: readToolChoice(request.value('tool_choice')),
    parallelCalls: request.boolean('parallel_tool_calls'),
    format: readFormat(request),
  };
}
