// Reads the tools of a Responses request. K3 knows only plain functions, so a tool in a namespace is shown under a
// joined name, a custom tool becomes a function of one string, and a hosted tool is left out.
import type { Conversation, Tool } from '../../../model/chat/conversation.js';
import { readJson } from '../../../model/chat/json-reader.js';
import type { Fields } from '../../../model/chat/request-fields.js';
import { functionTool, schemaAt, toolName } from '../conversation-parts.js';

/** How to spell a call of the tool that the prompt shows as `shownAs`. */
export interface ToolAlias {
  readonly shownAs: string;
  readonly name: string;
  readonly namespace?: string;
  readonly isCustom: boolean;
}

const CUSTOM_PARAMETERS = readJson('{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}');

const joinedName = (name: string, namespace?: string): string => (namespace ? `${namespace}__${name}` : name);

/** The name by which the prompt knows the tool that a call or a tool choice refers to. */
export const shownName = (source: Fields): string => joinedName(toolName(source), source.string('namespace'));

function inputFormatOf(tool: Fields): string | undefined {
  const format = tool.object('format');
  if (format?.value('type') !== 'grammar') return undefined;
  return `The input must match this ${format.requiredString('syntax')} grammar:\n${format.requiredString('definition')}`;
}

export class ResponsesTools {
  private readonly known = new Map<string, ToolAlias>();

  /** The tools whose calls are not spelled as plain function calls. */
  get aliases(): ToolAlias[] {
    return [...this.known.values()].filter(({ namespace, isCustom }) => isCustom || namespace !== undefined);
  }

  read(holder: Fields): Tool[] {
    return holder.objects('tools').flatMap((tool) => {
      if (tool.requiredString('type') !== 'namespace') return this.readTool(tool);
      // A namespace's description is shown once, with its first tool.
      const [namespace, about] = [toolName(tool), tool.string('description')];
      return tool
        .objects('tools')
        .flatMap((inner, at) => this.readTool(inner, namespace, at === 0 ? about : undefined));
    });
  }

  readChoice(request: Fields): Pick<Conversation, 'toolChoice' | 'allowedTools'> {
    const given = request.value('tool_choice');
    if (typeof given === 'string') return { toolChoice: request.oneOf('tool_choice', ['auto', 'none', 'required']) };
    const choice = request.object('tool_choice');
    if (!choice) return {};
    if (choice.oneOf('type', ['function', 'custom', 'allowed_tools']) !== 'allowed_tools') {
      return { toolChoice: { name: this.resolve(choice) } };
    }
    const allowedTools = choice.objects('tools').flatMap((tool) => this.namesAllowedBy(tool));
    return { toolChoice: choice.oneOf('mode', ['auto', 'required']), allowedTools };
  }

  private namesAllowedBy(tool: Fields): string[] {
    const type = tool.requiredString('type');
    if (type === 'function' || type === 'custom') return [this.resolve(tool)];
    const members = type === 'namespace' ? this.aliases.filter(({ namespace }) => namespace === toolName(tool)) : [];
    return members.map(({ shownAs }) => shownAs);
  }

  /** A tool choice may name a tool without its namespace. */
  private resolve(choice: Fields): string {
    const wanted = shownName(choice);
    return this.known.has(wanted) ? wanted : (this.aliases.find(({ name }) => name === wanted)?.shownAs ?? wanted);
  }

  private readTool(tool: Fields, namespace?: string, aboutNamespace?: string): Tool[] {
    const type = tool.requiredString('type');
    if (type !== 'function' && type !== 'custom') return [];
    const [name, isCustom] = [toolName(tool), type === 'custom'];
    const shownAs = joinedName(name, namespace);
    const earlier = this.known.get(shownAs);
    if (earlier && (earlier.name !== name || earlier.isCustom !== isCustom)) {
      throw tool.error('name', 'clashes with the name of another tool');
    }
    this.known.set(shownAs, { shownAs, name, namespace, isCustom });
    const description = [aboutNamespace, tool.string('description'), inputFormatOf(tool)].filter(Boolean).join('\n\n');
    const parameters = isCustom
      ? { schema: CUSTOM_PARAMETERS, strict: false, param: tool.pathOf('format') }
      : schemaAt(tool, 'parameters', tool.boolean('strict') === true);
    return [functionTool(shownAs, description, parameters)];
  }
}
