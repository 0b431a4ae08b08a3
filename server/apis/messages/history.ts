// Reads the `system` and `messages` of a Messages request into neutral messages.
import { readArguments, readContent } from '../../../model/chat/chat-request.js';
import { isBlank, isImage, textPart, type Message, type Part, type Tool } from '../../../model/chat/conversation.js';
import type { Fields } from '../../../model/chat/request-fields.js';
import { joinTurns, notText, toolName } from '../conversation-parts.js';
import { unsealReasoning } from '../sealed-reasoning.js';

// Claude Code starts its system prompt with a line that changes with every request, and so would spoil prefix reuse.
const CLIENT_HEADER = /^x-anthropic-billing-header:.*\n?/;
// What hosted tools did, and thinking that only Anthropic can read, mean nothing to K3.
const HOSTED_BLOCK = /^(redacted_thinking|\w+_tool_use|\w+_tool_result)$/;

function readImageBlock(block: Fields): Part {
  const source = block.object('source');
  if (!source) throw block.error('source', 'is missing');
  const isInline = source.oneOf('type', ['base64', 'url']) === 'base64';
  const url = isInline ? `data:;base64,${source.requiredString('data')}` : source.requiredString('url');
  return { type: 'image', url, param: block.path ?? 'messages' };
}

function readParts(block: Fields): Part[] {
  const type = block.requiredString('type');
  if (type === 'text') return [textPart(block.requiredString('text'))];
  if (type === 'image') return [readImageBlock(block)];
  if (type === 'tool_reference') return [textPart(`${block.requiredString('tool_name')}\n`)];
  if (type === 'search_result') return readContent(block, 'content', readParts);
  const source = type === 'document' ? block.object('source') : undefined;
  if (source?.value('type') === 'text') return [textPart(source.requiredString('data'))];
  if (source?.value('type') === 'content') return readContent(source, 'content', readParts);
  throw notText(block);
}

function readSystem(holder: Fields, key: string): Message[] {
  const content = readContent(holder, key, readParts).map((part) =>
    isImage(part) ? part : textPart(part.text.replace(CLIENT_HEADER, '')),
  );
  return isBlank(content) ? [] : [{ role: 'system', content }];
}

const blocksOf = (holder: Fields): Fields[] =>
  Array.isArray(holder.value('content')) ? holder.objects('content') : [];

/** Takes the tools that these results refer to out of `deferred`. */
function loadTools(results: readonly Fields[], deferred: Map<string, Tool>): Message[] {
  const tools = results.flatMap(blocksOf).flatMap((block) => {
    const tool = block.value('type') === 'tool_reference' && deferred.get(block.requiredString('tool_name'));
    return tool && deferred.delete(tool.name) ? tool : [];
  });
  return tools.length > 0 ? [{ role: 'more-tools', tools }] : [];
}

/** A user's message carries the tool results too. Each becomes a message of its own, ahead of the user's text. */
function readUser(source: Fields, deferred: Map<string, Tool>): Message[] {
  const isResult = (block: Fields): boolean => block.value('type') === 'tool_result';
  const results = blocksOf(source).filter(isResult);
  const content = readContent(source, 'content', (block) => (isResult(block) ? [] : readParts(block)));
  const readResult = (block: Fields): Message => ({
    role: 'tool',
    callId: block.string('tool_use_id'),
    content: readContent(block, 'content', readParts),
    param: block.pathOf('tool_use_id'),
  });
  const text: Message[] = results.length === 0 || content.length > 0 ? [{ role: 'user', content }] : [];
  return [...results.map(readResult), ...loadTools(results, deferred), ...text];
}

/** An assistant's message that ends the request is continued. */
function readAssistant(source: Fields, isLast: boolean): Message {
  const blocks = (type: string): Fields[] => blocksOf(source).filter((block) => block.value('type') === type);
  const isText = (type: string): boolean => type !== 'thinking' && type !== 'tool_use' && !HOSTED_BLOCK.test(type);
  return {
    role: 'assistant',
    reasoning: blocks('thinking')
      .map((block) => unsealReasoning(block.string('signature')) ?? block.string('thinking') ?? '')
      .join(''),
    content: readContent(source, 'content', (block) => (isText(block.requiredString('type')) ? readParts(block) : [])),
    calls: blocks('tool_use').map((block) => ({
      id: block.string('id'),
      name: toolName(block),
      ...readArguments(block, 'input'),
    })),
    partial: isLast,
  };
}

export function readHistory(request: Fields, deferred: Map<string, Tool>): Message[] {
  const messages = request.objects('messages').flatMap((source, at, all) => {
    const role = source.oneOf('role', ['user', 'assistant', 'system']);
    if (role === 'assistant') return readAssistant(source, at === all.length - 1);
    return role === 'user' ? readUser(source, deferred) : readSystem(source, 'content');
  });
  return joinTurns([...readSystem(request, 'system'), ...messages]);
}
