// Reads the input items of a Responses request, and those of the stored responses that it refers to, into neutral messages.
import { readArguments, readContent, readImage } from '../../../model/chat/chat-request.js';
import { textOf, textPart, type Call, type Message, type Part } from '../../../model/chat/conversation.js';
import { readJson, type Json } from '../../../model/chat/json-reader.js';
import { Fields, readFields } from '../../../model/chat/request-fields.js';
import { badField } from '../../api-error.js';
import type { Recall } from '../../preparation/recall.js';
import { joinTurns, notText } from '../conversation-parts.js';
import { unsealReasoning } from '../sealed-reasoning.js';
import { shownName, type ResponsesTools } from './tools.js';

const TEXT_PARTS = ['input_text', 'output_text', 'reasoning_text', 'summary_text', 'text'];
// What OpenAI's hosted tools did in an earlier turn means nothing to K3.
const HOSTED_ITEM = /^(mcp_\w+|tool_search_\w+|(web_search|file_search|code_interpreter|image_generation)_call)$/;

const typeOf = (item: Fields): string => item.string('type') ?? (item.has('role') ? 'message' : 'item_reference');

function givenItems(request: Fields): Fields[] {
  const input = request.value('input');
  if (typeof input !== 'string') return request.objects('input');
  return [readFields(JSON.stringify({ type: 'message', role: 'user', content: input }), 'input')];
}

async function earlierItems(request: Fields, recall: Recall): Promise<Fields[]> {
  const param = 'previous_response_id';
  const id = request.string(param);
  if (id === undefined) return [];
  const [items] = await recall('response', [id]);
  if (items === undefined)
    throw badField(param, 'no finished response is stored under it', 'previous_response_not_found');
  return (readJson(items) as Json[]).map((item, at) => new Fields(item, `${param}[${at}]`));
}

/** The whole input: the previous response's items, then the request's own with each reference replaced by its item. */
export async function resolveInput(request: Fields, recall: Recall): Promise<Fields[]> {
  const earlier = await earlierItems(request, recall);
  const given = givenItems(request);
  const references = given.filter((item) => typeOf(item) === 'item_reference');
  const found = await recall(
    'item',
    references.map((item) => item.requiredString('id')),
  );
  const resolved = new Map(
    references.map((reference, at) => {
      const item = found[at];
      if (item === undefined) throw reference.error('id', 'names no item of a stored response');
      return [reference, readFields(item, reference.path)];
    }),
  );
  return [...earlier, ...given.map((item) => resolved.get(item) ?? item)];
}

function readPart(part: Fields): Part {
  const type = part.requiredString('type');
  if (type === 'input_image') return readImage(part, 'image_url');
  if (type !== 'refusal' && !TEXT_PARTS.includes(type)) throw notText(part);
  return textPart(part.requiredString(type === 'refusal' ? type : 'text'));
}

function reasoningOf(item: Fields): string {
  const [content, summary] = ['content', 'summary'].map((key) => textOf(readContent(item, key, readPart)));
  return unsealReasoning(item.string('encrypted_content')) ?? (content || summary);
}

function readCall(item: Fields, isCustom: boolean): Call {
  const given = isCustom
    ? { arguments: new Map([['input', item.requiredString('input')]]), param: item.pathOf('input') }
    : readArguments(item, 'arguments');
  return { id: item.string('call_id'), name: shownName(item), ...given };
}

const EMPTY_TURN = { role: 'assistant', reasoning: '', content: [], calls: [] } as const;

function readMessage(item: Fields): Message {
  const role = item.oneOf('role', ['user', 'assistant', 'system', 'developer']);
  const content = readContent(item, 'content', readPart);
  if (role === 'assistant') return { ...EMPTY_TURN, content, partial: item.boolean('partial') };
  return { role: role === 'user' ? role : 'system', content };
}

function readItem(item: Fields, tools: ResponsesTools): Message[] {
  const type = typeOf(item);
  switch (type) {
    case 'message':
      return [readMessage(item)];
    case 'reasoning':
      return [{ ...EMPTY_TURN, reasoning: reasoningOf(item), partial: item.boolean('partial') }];
    case 'function_call':
    case 'custom_tool_call':
      return [{ ...EMPTY_TURN, calls: [readCall(item, type === 'custom_tool_call')] }];
    case 'function_call_output':
    case 'custom_tool_call_output': {
      const content = readContent(item, 'output', readPart);
      return [{ role: 'tool', callId: item.string('call_id'), content, param: item.pathOf('call_id') }];
    }
    case 'additional_tools': {
      const more = tools.read(item);
      return more.length > 0 ? [{ role: 'more-tools', tools: more }] : [];
    }
    default:
      if (HOSTED_ITEM.test(type)) return [];
      throw item.error('type', `is ${type.slice(0, 60)}, which is not supported`);
  }
}

export function readInput(
  instructions: string | undefined,
  items: readonly Fields[],
  tools: ResponsesTools,
): Message[] {
  const system: Message[] = instructions ? [{ role: 'system', content: [textPart(instructions)] }] : [];
  return joinTurns([...system, ...items.flatMap((item) => readItem(item, tools))]);
}
