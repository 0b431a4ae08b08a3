// Words what a conversation demands of its answer, for the grammar that enforces it.
import type { DemandedSchema, OutputDemand } from '../grammar/index.js';
import { declaredTools, partialMessage, textOf, type Conversation, type Schema } from './conversation.js';
import { plainJson } from './json-reader.js';

/** Whether planning the grammar may have to compile a schema or load the grammar engine, either of which is slow. */
export function mayNeedGrammar(conversation: Conversation): boolean {
  const { format, toolChoice = 'auto', allowedTools } = conversation;
  const hasStrictTool = declaredTools(conversation).some(({ strict }) => strict);
  return format !== undefined || toolChoice !== 'auto' || allowedTools !== undefined || hasStrictTool;
}

const demanded = ({ schema, strict, param }: Schema): DemandedSchema => ({
  schema: schema === undefined ? undefined : plainJson(schema),
  strict,
  param,
});

export function demandOf(conversation: Conversation, endsInThink: boolean): OutputDemand {
  const { format, toolChoice, allowedTools, parallelCalls } = conversation;
  const partial = partialMessage(conversation);
  return {
    format: format && demanded(format),
    tools: declaredTools(conversation).map((tool) => ({ name: tool.name, ...demanded(tool) })),
    ...(typeof toolChoice === 'object'
      ? { toolChoice: 'required', allowedTools: [toolChoice.name], parallelCalls: false }
      : { toolChoice, allowedTools, parallelCalls }),
    startsIn: endsInThink ? 'think' : 'response',
    partialContent: partial && textOf(partial.content),
  };
}
