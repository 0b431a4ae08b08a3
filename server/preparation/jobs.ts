// Lists what a preparation thread can do with a request's body. There is one job for each route that reads a body.
import { z } from 'zod';
import type { Conversation } from '../../model/chat/conversation.js';
import { renderConversation } from '../../model/chat/index.js';
import type { Api, ParsedRequest } from '../apis/api.js';
import { chatApi } from '../apis/chat/index.js';
import { completionsApi } from '../apis/completions/index.js';
import { checkFields, modelId } from '../apis/fields.js';
import { messagesApi } from '../apis/messages/index.js';
import { responsesApi } from '../apis/responses/index.js';
import type { JsonBody } from '../json-body.js';
import { checkModelId } from '../model-ids.js';
import type { PreparedRequest } from './prepared-request.js';
import { checkTokenIds, PromptEncoder, type TokenLimit } from './prompts.js';
import { completeConversation, imageReaderFor, prepareWork, type WorkContext } from './work.js';

// Counting does not stop at the context, since a client counts in order to learn how far past it a prompt is.
const COUNT_LIMIT: TokenLimit = { tokens: 2_100_000, description: 'fewer than 2100000 can be counted' };

const generating =
  <Wire>(api: Api<Wire>) =>
  async (body: JsonBody, context: WorkContext): Promise<PreparedRequest<Wire>> => {
    const request = await api.parse(body, context);
    checkModelId(request.model, context.rules.modelIds);
    return { work: await prepareWork(request, context), stream: request.stream, wire: request.wire };
  };

async function encodeConversation(
  { model, input, inputParam }: ParsedRequest<unknown, Conversation>,
  context: WorkContext,
): Promise<Uint32Array> {
  checkModelId(model, context.rules.modelIds);
  const { conversation } = await completeConversation(input, context);
  const rendered = renderConversation(conversation);
  const expanded = await imageReaderFor(rendered, context).expand(rendered);
  return new PromptEncoder(context.tokenizer, COUNT_LIMIT, inputParam).chat(expanded).ids;
}

const tokenizeFields = z.looseObject({ model: modelId, prompt: z.string() });
const detokenizeFields = z.looseObject({ model: modelId, tokens: z.array(z.number()) });

/** As on vLLM, a special token's spelling becomes its id: lm-eval finds the end token's id that way. */
function encodeText(body: JsonBody, { tokenizer, rules }: WorkContext): Uint32Array {
  const { model, prompt } = checkFields(tokenizeFields, body.fields);
  checkModelId(model, rules.modelIds);
  return new PromptEncoder(tokenizer, COUNT_LIMIT, 'prompt').text(prompt, true).ids;
}

/** The jobs that generate give work for the engine. The others give the JSON text of their whole response. */
export const JOBS = {
  chat: generating(chatApi),
  completions: generating(completionsApi),
  responses: generating(responsesApi),
  messages: generating(messagesApi),

  async countMessages(body: JsonBody, context: WorkContext): Promise<string> {
    return JSON.stringify({
      input_tokens: (await encodeConversation(messagesApi.parse(body, context), context)).length,
    });
  },

  async countResponses(body: JsonBody, context: WorkContext): Promise<string> {
    const { length } = await encodeConversation(await responsesApi.parse(body, context), context);
    return JSON.stringify({ object: 'response.input_tokens', input_tokens: length });
  },

  async tokenize(body: JsonBody, context: WorkContext): Promise<string> {
    const ids =
      'messages' in body.fields
        ? await encodeConversation(chatApi.parse(body, context), context)
        : encodeText(body, context);
    return JSON.stringify({ count: ids.length, max_model_len: context.rules.context, tokens: Array.from(ids) });
  },

  detokenize(body: JsonBody, { tokenizer, rules }: WorkContext): string {
    const { model, tokens } = checkFields(detokenizeFields, body.fields);
    checkModelId(model, rules.modelIds);
    checkTokenIds('tokens', tokens, rules.vocabulary);
    return JSON.stringify({ prompt: tokenizer.decode(tokens) });
  },
};

export type Job = keyof typeof JOBS;
export type JobResult<Name extends Job> = Awaited<ReturnType<(typeof JOBS)[Name]>>;
