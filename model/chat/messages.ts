// Renders a request's `messages`.
import { moreToolsNote } from './notes.js';
import type { Fields } from './request-fields.js';
import { element, message, text, type PromptText } from './segments.js';
import { OpenCalls, readCalls, renderCalls, type Call } from './tool-calls.js';

const ROLES = ['system', 'developer', 'user', 'assistant', 'tool'];

function partText(part: Fields): PromptText[] {
  const type = part.requiredString('type');
  if (type === 'image' || type === 'image_url') throw part.error('type', `is ${type}, but only text is supported`);
  return text(part.requiredString('text'));
}

function content(source: Fields): PromptText[] {
  const value = source.value('content') ?? '';
  if (typeof value === 'string') return text(value);
  if (!Array.isArray(value)) throw source.error('content', 'must be a string or an array of parts');
  return source.objects('content').flatMap(partText);
}

const nameOf = (source: Fields): string | undefined => source.string('name') || undefined;

function roleOf(source: Fields): string {
  const role = source.requiredString('role');
  if (!ROLES.includes(role)) throw source.error('role', `must be one of ${ROLES.join(', ')}`);
  return role === 'developer' ? 'system' : role;
}

function assistant(source: Fields, calls: readonly Call[], thinking: boolean): PromptText[] {
  const [preferred, other] = [source.string('reasoning_content'), source.string('reasoning')];
  return message({ role: 'assistant', name: nameOf(source) }, [
    ...(thinking ? element('think', {}, text(preferred || (other ?? ''))) : []),
    ...element('response', {}, content(source)),
    ...renderCalls(calls),
  ]);
}

function plain(source: Fields, role: string): PromptText[] {
  const tools = role === 'system' ? source.array('tools') : [];
  return tools.length > 0 ? moreToolsNote(tools) : message({ role, name: nameOf(source) }, content(source));
}

export function leadingSystemMessages(sources: readonly Fields[]): number {
  const first = sources.findIndex((source) => roleOf(source) !== 'system');
  return first < 0 ? sources.length : first;
}

export function renderMessages(sources: readonly Fields[], thinking: boolean): PromptText[] {
  const roles = sources.map(roleOf);
  const rendered: PromptText[][] = [];
  let open = new OpenCalls([]);
  for (let at = 0; at < sources.length;) {
    const first = at++;
    if (roles[first] === 'assistant') {
      const calls = readCalls(sources[first]);
      rendered.push(assistant(sources[first], calls, thinking));
      open = new OpenCalls(calls);
    } else if (roles[first] === 'tool') {
      while (roles[at] === 'tool') at++;
      for (const { result, tool, index } of open.answer(sources.slice(first, at))) {
        rendered.push(message({ role: 'tool', tool, index: String(index) }, content(result)));
      }
    } else {
      rendered.push(plain(sources[first], roles[first]));
    }
  }
  return rendered.flat();
}
