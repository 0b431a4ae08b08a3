// Reads the tools of a Messages request. Only tools that bring their own schema can be shown to the model.
import type { Tool } from '../../../model/chat/conversation.js';
import type { Fields } from '../../../model/chat/request-fields.js';
import { functionTool, schemaAt, toolName } from '../conversation-parts.js';

export interface MessagesTools {
  readonly declared: Tool[];
  /** Tools that stay out of the prompt until a tool result refers to them, by name. */
  readonly deferred: Map<string, Tool>;
}

export function readTools(request: Fields, chosenName: string | undefined): MessagesTools {
  const given = request.objects('tools');
  // Anthropic's hosted tool search is left out like any hosted tool, and then nothing could load a deferred one.
  const mayDefer = !given.some((tool) => tool.string('type')?.startsWith('tool_search'));
  const tools: MessagesTools = { declared: [], deferred: new Map() };
  for (const source of given.filter((tool) => (tool.string('type') ?? 'custom') === 'custom')) {
    const schema = schemaAt(source, 'input_schema', source.boolean('strict') === true);
    const tool = functionTool(toolName(source), source.string('description'), schema);
    if (mayDefer && source.boolean('defer_loading') && tool.name !== chosenName) tools.deferred.set(tool.name, tool);
    else tools.declared.push(tool);
  }
  return tools;
}
