// Reads a chat completions request. An unknown field is refused, and so is one that asks for what cannot be done.
import { z } from 'zod';
import { readChatEffort, readEffort, readFormat, readMessage, readTools } from '../../../model/chat/chat-request.js';
import {
  isBlank,
  type Conversation,
  type Effort,
  type Message,
  type Schema,
} from '../../../model/chat/conversation.js';
import { readFields, type Fields } from '../../../model/chat/request-fields.js';
import { badField } from '../../api-error.js';
import type { JsonBody } from '../../json-body.js';
import type { ParseContext, ParsedRequest } from '../api.js';
import { checkedFormat, effortWhenThinking } from '../conversation-parts.js';
import { checkFields, ignored, only, samplingOf, thinkingBudget, tokenLimit, topLogprobs } from '../fields.js';
import { choiceFields, type ChoicesWire } from '../openai/choices.js';

const contentPart = z.looseObject({
  type: z.enum(
    ['text', 'refusal', 'image_url', 'image'],
    'only text and images are supported; audio and files are not',
  ),
});

const strict = z.boolean().nullish();
const tool = z.looseObject({
  type: z.literal('function', 'only function tools are supported').optional(),
  function: z.looseObject({ name: z.string().min(1), strict }),
});

// `readMessage` checks the rest of a message.
const message = z.looseObject({
  content: z.preprocess((content) => (Array.isArray(content) ? (content as unknown[]) : []), z.array(contentPart)),
  tools: z.array(tool).nullish(),
  audio: only('audio is not supported', null),
  function_call: only('not supported; use tool_calls', null),
});

const namedFunction = z.object({ function: z.object({ name: z.string() }) });
const allowedTools = z.object({ mode: z.enum(['auto', 'required']), tools: z.array(namedFunction) });
const toolChoice = z.union(
  [z.enum(['auto', 'none', 'required']), namedFunction, z.object({ allowed_tools: allowedTools })],
  'expected auto, none, required, a named function or allowed_tools',
);

const predictedParts = z
  .array(z.object({ text: z.string() }))
  .transform((parts) => parts.map(({ text }) => text).join(''));
// A prediction changes no token, so one of an unknown shape is ignored.
const prediction = z
  .object({ content: z.union([z.string(), predictedParts]) })
  .optional()
  .catch(undefined);

const isOn = z.boolean().nullish();

const chatFields = z.strictObject({
  ...choiceFields,
  messages: z.array(message).min(1, 'give at least one message'),
  max_completion_tokens: tokenLimit,
  logprobs: z.boolean().optional(),
  top_logprobs: topLogprobs,
  // Thinking is set as OpenAI, Moonshot, OpenRouter and vLLM each spell it.
  reasoning_effort: z.string().optional(),
  thinking: z
    .looseObject({ type: z.enum(['enabled', 'disabled']).nullish(), budget_tokens: thinkingBudget })
    .optional(),
  reasoning: z.looseObject({ enabled: isOn, max_tokens: thinkingBudget }).optional(),
  chat_template_kwargs: z.looseObject({ thinking: isOn, enable_thinking: isOn }).optional(),
  thinking_budget: thinkingBudget,
  tools: z.array(tool).optional(),
  tool_choice: toolChoice.optional(),
  parallel_tool_calls: z.boolean().optional(),
  response_format: z
    .looseObject({
      type: z.enum(['text', 'json_object', 'json_schema']),
      json_schema: z.looseObject({ strict }).nullish(),
    })
    .optional(),
  prediction,
  modalities: only('only text is supported', ['text']),
  store: only('completions are not stored; give false', false),
  verbosity: only('not supported', 'medium'),
  functions: only('not supported; use tools', []),
  function_call: only('not supported; use tool_choice', 'none', 'auto'),
  audio: only('not supported'),
  web_search_options: only('not supported'),
  metadata: ignored,
  prompt_cache_key: ignored,
  prompt_cache_options: ignored,
  prompt_cache_retention: ignored,
  safety_identifier: ignored,
  service_tier: ignored,
});

type ChatFields = z.infer<typeof chatFields>;

function effortOf(request: Fields, fields: ChatFields, context: ParseContext): Effort | undefined {
  const { thinking, reasoning, chat_template_kwargs: template } = fields;
  const isThinking = thinking?.type
    ? thinking.type === 'enabled'
    : (reasoning?.enabled ?? template?.thinking ?? template?.enable_thinking);
  if (isThinking === false) return 'none';
  return (
    readChatEffort(request) ??
    readEffort(request.object('reasoning'), 'effort') ??
    readEffort(request.object('chat_template_kwargs'), 'thinking_effort') ??
    (isThinking ? effortWhenThinking(context) : undefined)
  );
}

/** A message that brings its own tools becomes two. A user's question stays the last thing that the model reads. */
function readMessageAndTools(source: Fields): Message[] {
  const message = readMessage(source);
  const tools = readTools(source);
  if (tools.length === 0 || (message.role !== 'system' && message.role !== 'user')) return [message];
  const declaration: Message = { role: 'more-tools', tools };
  if (message.role === 'user') return [declaration, message];
  return isBlank(message.content) ? [declaration] : [message, declaration];
}

function toolChoiceOf({ tool_choice: choice }: ChatFields): Pick<Conversation, 'toolChoice' | 'allowedTools'> {
  if (typeof choice !== 'object') return { toolChoice: choice };
  if ('function' in choice) return { toolChoice: choice.function };
  const { mode, tools } = choice.allowed_tools;
  return { toolChoice: mode, allowedTools: tools.map((allowed) => allowed.function.name) };
}

function formatOf(request: Fields, fields: ChatFields): Schema | undefined {
  const format = readFormat(request);
  // Some clients put the schema's keywords in `json_schema` itself. With none there either, there is no schema.
  const keys = Object.keys(fields.response_format?.json_schema ?? {});
  const hasSchema = keys.some((key) => !['name', 'description', 'strict'].includes(key));
  return format && checkedFormat(hasSchema ? format : { ...format, schema: undefined });
}

export function parseChat(body: JsonBody, context: ParseContext): ParsedRequest<ChoicesWire, Conversation> {
  const fields = checkFields(chatFields, body.fields);
  if (fields.top_logprobs && !fields.logprobs) throw badField('top_logprobs', 'it needs "logprobs": true');
  const request = readFields(body.text);
  return {
    model: fields.model,
    input: {
      messages: request.objects('messages').flatMap(readMessageAndTools),
      tools: readTools(request),
      effort: effortOf(request, fields, context),
      ...toolChoiceOf(fields),
      parallelCalls: fields.parallel_tool_calls,
      format: formatOf(request, fields),
    },
    inputParam: 'messages',
    sampling: samplingOf(fields),
    samples: fields.n,
    maxTokens: fields.max_completion_tokens ?? fields.max_new_tokens ?? fields.max_tokens,
    thinkingBudget:
      fields.thinking_budget ?? fields.thinking?.budget_tokens ?? fields.reasoning?.max_tokens ?? undefined,
    logprobs: fields.logprobs ? (fields.top_logprobs ?? 0) : undefined,
    stop: fields.stop,
    prediction: fields.prediction?.content,
    stream: fields.stream === true,
    wire: { choices: fields.n ?? 1, includeUsage: fields.stream_options?.include_usage === true },
  };
}
