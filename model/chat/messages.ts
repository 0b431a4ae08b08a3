// Renders a conversation's messages.
import type { AssistantMessage, Message, MoreTools, Part, TextMessage, ToolResult } from './conversation.js';
import { isBlank, isImage } from './conversation.js';
import { moreToolsNote } from './notes.js';
import { element, message, openTag, text, type PromptText } from './segments.js';
import { OpenCalls, renderCalls } from './tool-calls.js';

const renderParts = (parts: readonly Part[]): PromptText[] =>
  parts.flatMap((part): PromptText[] => (isImage(part) ? [['', false, part]] : text(part.text)));

function renderAssistant({ name, reasoning, content, calls }: AssistantMessage, thinking: boolean): PromptText[] {
  return message({ role: 'assistant', name }, [
    ...(thinking ? element('think', {}, text(reasoning)) : []),
    ...element('response', {}, renderParts(content)),
    ...renderCalls(calls),
  ]);
}

function renderPlain(source: TextMessage | MoreTools): PromptText[] {
  if (source.role === 'more-tools') return moreToolsNote(source.tools.map((tool) => tool.declaration));
  return message({ role: source.role, name: source.name }, renderParts(source.content));
}

export function renderMessages(messages: readonly Message[], thinking: boolean): PromptText[] {
  const rendered: PromptText[][] = [];
  let open = new OpenCalls([]);
  let results: ToolResult[] = [];
  for (const [at, source] of messages.entries()) {
    if (source.role === 'assistant') {
      rendered.push(renderAssistant(source, thinking));
      open = new OpenCalls(source.calls);
    } else if (source.role === 'tool') {
      results.push(source);
      if (messages.at(at + 1)?.role === 'tool') continue;
      for (const { result, tool, index } of open.answer(results)) {
        rendered.push(message({ role: 'tool', tool, index: String(index) }, renderParts(result.content)));
      }
      results = [];
    } else {
      rendered.push(renderPlain(source));
    }
  }
  return rendered.flat();
}

/** Opens the turn that the model writes, with the text of a partial message if there is one. */
export function renderTurnStart(
  thinking: boolean,
  { reasoning, content }: Pick<AssistantMessage, 'reasoning' | 'content'> = { reasoning: '', content: [] },
): { segments: PromptText[]; endsInThink: boolean } {
  const start = openTag('message', { role: 'assistant' });
  if (isBlank(content) && (thinking || reasoning !== '')) {
    return { segments: [...start, ...openTag('think'), ...text(reasoning)], endsInThink: true };
  }
  const thought = reasoning === '' ? [] : element('think', {}, text(reasoning));
  return { segments: [...start, ...thought, ...openTag('response'), ...renderParts(content)], endsInThink: false };
}
