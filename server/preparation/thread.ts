// The entry point of a preparation thread, which turns a request's bytes into what the engine needs, or a refusal.
import { createHash } from 'node:crypto';
import { Tokenizer } from '../../model/tokenizer.js';
import { ApiError, badField } from '../api-error.js';
import { parseJsonBody } from '../json-body.js';
import { checkModelId } from '../model-ids.js';
import type {
  Preparation,
  PreparationTask,
  PreparedRequest,
  PreparedPrompt,
  RequestRules,
} from './prepared-request.js';
import { PromptEncoder } from './prompts.js';
import {
  chatSchema,
  checkFields,
  completionSchema,
  type ChatFields,
  type CompletionFields,
} from '../apis/openai/request-schema.js';

/** What the two routes spell differently. */
interface RouteFields {
  readonly prompt: PreparedPrompt;
  readonly maxTokens?: number;
  readonly logprobs?: number;
  readonly reply: PreparedRequest['reply'];
}

let encoder: PromptEncoder | undefined;
const encoderFor = (rules: RequestRules): PromptEncoder =>
  (encoder ??= new PromptEncoder(Tokenizer.open(rules.modelRoot), rules));

function checkToolChoice({ tool_choice: choice, tools = [], messages }: ChatFields): void {
  const names = [...tools, ...messages.flatMap((message) => message.tools ?? [])].map((tool) => tool.function.name);
  if (choice === 'required' && names.length === 0) throw badField('tool_choice', 'no tools are given');
  if (typeof choice === 'object' && !names.includes(choice.function.name)) {
    throw badField('tool_choice', 'it names a function that is not among the tools');
  }
}

function readChat(fields: ChatFields, rawJson: string, rules: RequestRules): RouteFields {
  checkToolChoice(fields);
  if (fields.top_logprobs && !fields.logprobs) throw badField('top_logprobs', 'it needs "logprobs": true');
  const { thinking, ...prompt } = encoderFor(rules).chat(rawJson);
  return {
    prompt,
    maxTokens: fields.max_completion_tokens ?? fields.max_tokens,
    logprobs: fields.logprobs ? (fields.top_logprobs ?? 0) : undefined,
    reply: { format: 'chat', thinking, singleToolCall: fields.parallel_tool_calls === false },
  };
}

function readCompletion(fields: CompletionFields, rules: RequestRules): RouteFields {
  const prompt = encoderFor(rules).completion(fields.prompt);
  return { prompt, maxTokens: fields.max_tokens, logprobs: fields.logprobs, reply: { format: 'text' } };
}

function prepare({ route, chunks, rules }: PreparationTask): PreparedRequest {
  const body = parseJsonBody(Buffer.concat(chunks));
  const fields = route === 'chat' ? checkFields(chatSchema, body.fields) : checkFields(completionSchema, body.fields);
  checkModelId(fields.model, rules.modelIds);
  const read = 'messages' in fields ? readChat(fields, body.text, rules) : readCompletion(fields, rules);

  const { prompt, logprobs, maxTokens = Infinity } = read;
  const { temperature, top_p: topP, seed } = fields;
  const maxNew = Math.min(maxTokens, rules.maxTokens, rules.context - prompt.ids.length);
  const reply = { ...read.reply, stop: [fields.stop ?? []].flat() };
  const hash = createHash('sha256').update(JSON.stringify([maxNew, logprobs, reply]));
  return {
    prompt,
    generation: { maxNew, logprobs, temperature, topP, seed },
    reply,
    stream: fields.stream === true,
    includeUsage: fields.stream_options?.include_usage === true,
    memoKey: temperature ? undefined : hash.update(prompt.ids).digest('base64'),
  };
}

export default function prepareOrRefuse(task: PreparationTask): Preparation {
  try {
    return prepare(task);
  } catch (error) {
    // An error thrown across threads would lose its fields.
    if (error instanceof ApiError) return { refusal: error.refusal };
    throw error;
  }
}
