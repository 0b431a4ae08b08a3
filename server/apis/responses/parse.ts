// Reads a Responses request. Agents add fields with every release, so those that are not known here are ignored.
import type { Response } from 'openai/resources/responses/responses';
import { z } from 'zod';
import { readEffort } from '../../../model/chat/chat-request.js';
import type { Conversation, Schema } from '../../../model/chat/conversation.js';
import { writeJson } from '../../../model/chat/json-reader.js';
import { readFields, type Fields } from '../../../model/chat/request-fields.js';
import { badField } from '../../api-error.js';
import type { JsonBody } from '../../json-body.js';
import type { ParseContext, ParsedRequest } from '../api.js';
import { checkedFormat, schemaAt } from '../conversation-parts.js';
import { checkFields, modelId, only, samplingFields, samplingOf, thinkingBudget } from '../fields.js';
import { tokenLimit, topLogprobs } from '../fields.js';
import { readInput, resolveInput } from './input.js';
import { ResponsesTools, type ToolAlias } from './tools.js';

/** The request's fields that a response repeats. */
export type Settings = Pick<
  Response,
  | 'background'
  | 'instructions'
  | 'max_output_tokens'
  | 'metadata'
  | 'parallel_tool_calls'
  | 'previous_response_id'
  | 'reasoning'
  | 'temperature'
  | 'text'
  | 'tool_choice'
  | 'tools'
  | 'top_p'
> & { store: boolean };

/** A stored response's file holds this, so a change to it is a change to that format. */
export interface ResponsesWire {
  readonly settings: Settings;
  readonly aliases: readonly ToolAlias[];
  /** Whether reasoning items get `encrypted_content`. */
  readonly sealsReasoning: boolean;
  /** For a response that is stored: each item of its whole input, as JSON text. */
  readonly input: readonly string[];
}

// These are checked where they are read into the conversation, and repeated as they came.
const repeated = <Key extends keyof Settings>(): z.ZodOptional<z.ZodCustom<Settings[Key]>> =>
  z.custom<Settings[Key]>().optional();

const responseFields = z.looseObject({
  ...samplingFields,
  model: modelId,
  instructions: z.string().optional(),
  max_output_tokens: tokenLimit,
  thinking_budget: thinkingBudget,
  top_logprobs: topLogprobs,
  include: z.array(z.string()).default([]),
  metadata: z.record(z.string(), z.string()).default({}),
  parallel_tool_calls: z.boolean().default(true),
  previous_response_id: z.string().max(256).optional(),
  stream: z.boolean().default(false),
  store: z.boolean().default(true),
  background: z.boolean().default(false),
  reasoning: repeated<'reasoning'>(),
  text: repeated<'text'>(),
  tools: repeated<'tools'>(),
  tool_choice: repeated<'tool_choice'>(),
  conversation: only('not supported; use previous_response_id'),
  prompt: only('stored prompts are not supported; use instructions'),
});

function settingsOf(fields: z.infer<typeof responseFields>, { rules }: ParseContext): Settings {
  return {
    background: fields.background,
    instructions: fields.instructions ?? null,
    max_output_tokens: fields.max_output_tokens ?? null,
    metadata: fields.metadata,
    parallel_tool_calls: fields.parallel_tool_calls,
    previous_response_id: fields.previous_response_id ?? null,
    reasoning: fields.reasoning ?? null,
    store: fields.store,
    temperature: fields.temperature ?? rules.defaults.temperature ?? 0,
    text: fields.text ?? { format: { type: 'text' } },
    tool_choice: fields.tool_choice ?? 'auto',
    tools: fields.tools ?? [],
    top_p: fields.top_p ?? rules.defaults.topP ?? 1,
  };
}

function formatOf(request: Fields): Schema | undefined {
  const format = request.object('text')?.object('format');
  if (!format || format.oneOf('type', ['text', 'json_object', 'json_schema']) === 'text') return undefined;
  return checkedFormat(schemaAt(format, 'schema', format.boolean('strict') === true));
}

export async function parseResponse(
  body: JsonBody,
  context: ParseContext,
): Promise<ParsedRequest<ResponsesWire, Conversation>> {
  const fields = checkFields(responseFields, body.fields);
  const { include, store, top_logprobs: likeliest = 0 } = fields;
  if (fields.background && !store) throw badField('store', 'a background response must be stored');
  const request = readFields(body.text);
  const tools = new ResponsesTools();
  const declared = tools.read(request);
  const items = await resolveInput(request, context.recall);
  const messages = readInput(fields.instructions, items, tools);
  if (messages.length === 0) throw badField('input', 'give a text, or at least one item');
  return {
    model: fields.model,
    input: {
      messages,
      tools: declared,
      effort: readEffort(request.object('reasoning'), 'effort'),
      ...tools.readChoice(request),
      parallelCalls: fields.parallel_tool_calls,
      format: formatOf(request),
    },
    inputParam: 'input',
    sampling: samplingOf(fields),
    maxTokens: fields.max_output_tokens,
    thinkingBudget: fields.thinking_budget ?? undefined,
    logprobs: likeliest > 0 || include.includes('message.output_text.logprobs') ? likeliest : undefined,
    stream: fields.stream,
    wire: {
      settings: settingsOf(fields, context),
      aliases: tools.aliases,
      sealsReasoning: !store || include.includes('reasoning.encrypted_content'),
      input: store ? items.map((item) => writeJson(item.json)) : [],
    },
  };
}
