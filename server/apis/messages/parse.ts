// Reads a Messages request. Agents add fields with every release, so those that are not known here are ignored.
import { z } from 'zod';
import { readEffort } from '../../../model/chat/chat-request.js';
import type { Conversation, Effort, Schema } from '../../../model/chat/conversation.js';
import { readFields, type Fields } from '../../../model/chat/request-fields.js';
import type { JsonBody } from '../../json-body.js';
import type { ParseContext, ParsedRequest } from '../api.js';
import { checkedFormat, effortWhenThinking, schemaAt } from '../conversation-parts.js';
import {
  checkFields,
  modelId,
  samplingFields,
  samplingOf,
  stopStrings,
  thinkingBudget,
  tokenLimit,
} from '../fields.js';
import { readHistory } from './history.js';
import { readTools } from './tools.js';

export interface MessagesWire {
  /** The thinking is then sent only inside its signature. */
  readonly hidesThinking: boolean;
}

const oneCall = { disable_parallel_tool_use: z.boolean().nullish() };

const messagesFields = z.looseObject({
  ...samplingFields,
  model: modelId,
  messages: z.array(z.unknown()).min(1, 'give at least one message'),
  max_tokens: tokenLimit,
  stop_sequences: stopStrings,
  stream: z.boolean().optional(),
  thinking: z
    .looseObject({
      type: z.enum(['enabled', 'adaptive', 'between_tools', 'disabled']),
      budget_tokens: thinkingBudget,
      display: z.string().nullish(),
    })
    .optional(),
  tool_choice: z
    .discriminatedUnion('type', [
      z.object({ type: z.enum(['auto', 'any', 'none']), ...oneCall }),
      z.object({ type: z.literal('tool'), name: z.string(), ...oneCall }),
    ])
    .optional(),
});

type MessagesFields = z.infer<typeof messagesFields>;

/** On this API thinking is off unless it is asked for, and clients read `content[0].text` on that promise. */
function effortOf(request: Fields, { thinking }: MessagesFields, context: ParseContext): Effort | undefined {
  if (thinking?.type === 'disabled') return 'none';
  const effort = readEffort(request.object('output_config'), 'effort');
  return effort ?? (thinking ? effortWhenThinking(context) : (context.rules.defaults.reasoningEffort ?? 'none'));
}

function formatOf(request: Fields): Schema | undefined {
  const format = request.object('output_config')?.object('format') ?? request.object('output_format');
  format?.oneOf('type', ['json_schema']);
  return format && checkedFormat(schemaAt(format, 'schema', true));
}

function toolChoiceOf({ tool_choice: choice }: MessagesFields): Conversation['toolChoice'] {
  if (choice?.type === 'tool') return { name: choice.name };
  return choice?.type === 'any' ? 'required' : choice?.type;
}

export function parseMessages(body: JsonBody, context: ParseContext): ParsedRequest<MessagesWire, Conversation> {
  const fields = checkFields(messagesFields, body.fields);
  const request = readFields(body.text);
  const toolChoice = toolChoiceOf(fields);
  const { declared, deferred } = readTools(request, typeof toolChoice === 'object' ? toolChoice.name : undefined);
  return {
    model: fields.model,
    input: {
      messages: readHistory(request, deferred),
      tools: declared,
      effort: effortOf(request, fields, context),
      toolChoice,
      parallelCalls: !fields.tool_choice?.disable_parallel_tool_use,
      format: formatOf(request),
    },
    inputParam: 'messages',
    sampling: samplingOf(fields),
    maxTokens: fields.max_tokens,
    thinkingBudget: fields.thinking?.budget_tokens ?? undefined,
    stop: fields.stop_sequences,
    stream: fields.stream === true,
    wire: { hidesThinking: fields.thinking?.display === 'omitted' },
  };
}
