// Turns a parsed request of any API into work for the engine: it applies the server's defaults, renders and tokenises
// the prompt, and plans the grammar.
import { createHash } from 'node:crypto';
import { predictedIds } from '../../coordinator/prompt.js';
import { isRepeatable } from '../../coordinator/request.js';
import { declaredTools, partialMessage, type Conversation } from '../../model/chat/conversation.js';
import { demandOf, mayNeedGrammar, renderConversation, type RenderedChat } from '../../model/chat/index.js';
import { planOutput } from '../../model/grammar/index.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { hasImages, ImageReader } from '../../model/vision/image-reader.js';
import { sum } from '../../support/units.js';
import { restoreReasoning } from '../answers/reasoning-memory.js';
import { badField } from '../api-error.js';
import type { ParseContext, ParsedRequest, TextPrompts } from '../apis/api.js';
import type { Work } from './prepared-request.js';
import { checkTokenIds, contextLimit, PromptEncoder, type EncodedPrompt } from './prompts.js';

const MAX_CHOICES = 1024;
const MAX_ECHOED_ENTRIES = 2_000_000;

export interface WorkContext extends ParseContext {
  readonly tokenizer: Tokenizer;
  /** Called before a step that may take a second. It throws on a thread that must stay free for small requests. */
  readonly beforeSlowStep: () => void;
}

/** The part of the work that depends on whether the request is a conversation or plain prompts. */
interface Reading extends Pick<Work, 'generation' | 'reply' | 'historyKey'> {
  readonly prompts: readonly EncodedPrompt[];
}

function checkToolChoice(conversation: Conversation): void {
  const { toolChoice, allowedTools } = conversation;
  const names = new Set(declaredTools(conversation).map(({ name }) => name));
  const chosen = typeof toolChoice === 'object' ? [toolChoice.name] : allowedTools;
  if (chosen?.some((name) => !names.has(name))) {
    throw badField('tool_choice', 'it names a function that is not among the tools');
  }
  if (toolChoice === 'required' && (chosen?.length ?? names.size) === 0) {
    throw badField('tool_choice', 'no tools are given');
  }
}

/** The conversation as it is rendered: with the server's default effort, and with its reasoning restored. */
export async function completeConversation(
  given: Conversation,
  { rules, recall }: ParseContext,
): Promise<{ conversation: Conversation; historyKey?: string }> {
  const conversation = { ...given, effort: given.effort ?? rules.defaults.reasoningEffort };
  if (!rules.restoreReasoning) return { conversation };
  const { messages, historyKey } = await restoreReasoning(given.messages, recall);
  return { conversation: { ...conversation, messages }, historyKey: partialMessage(given) ? undefined : historyKey };
}

/** A small file can hold a huge image, so images are read only where that holds up no small request. */
export function imageReaderFor(rendered: RenderedChat, { tokenizer, rules, beforeSlowStep }: WorkContext): ImageReader {
  if (hasImages(rendered)) beforeSlowStep();
  return new ImageReader(tokenizer, rules.modelRoot, rules.imageMaxTokens);
}

async function readConversation(given: Conversation, request: ParsedRequest, context: WorkContext): Promise<Reading> {
  const { rules, tokenizer } = context;
  checkToolChoice(given);
  const needsPlan = mayNeedGrammar(given);
  if (needsPlan) context.beforeSlowStep();
  const { conversation, historyKey } = await completeConversation(given, context);
  const rendered = renderConversation(conversation);
  const { thinking } = rendered;
  const encoder = new PromptEncoder(tokenizer, contextLimit(rules.context), request.inputParam);
  const prompt = await imageReaderFor(rendered, context).encode(rendered, (chat) => encoder.chat(chat));
  const grammar = needsPlan ? (await planOutput(demandOf(conversation, thinking), tokenizer)).grammar : undefined;
  const thinkingBudget = thinking ? (request.thinkingBudget ?? rules.defaults.thinkingBudget) : undefined;
  // A stop string inside enforced JSON would end the answer as finished, but not valid.
  const stop = grammar && conversation.format ? [] : request.stop;
  const reply = { format: 'chat', thinking, stop, singleToolCall: conversation.parallelCalls === false } as const;
  const predicted = request.prediction
    ? predictedIds(tokenizer, { ids: Array.from(prompt.ids), reply }, request.prediction, rules.context)
    : undefined;
  return { prompts: [prompt], generation: { grammar, thinkingBudget, predictedIds: predicted }, reply, historyKey };
}

/** Text stays text, whatever special token it spells. Only ids can be control tokens. */
function readPrompts({ prompts }: TextPrompts, { inputParam, stop }: ParsedRequest, context: WorkContext): Reading {
  const encoder = new PromptEncoder(context.tokenizer, contextLimit(context.rules.context), inputParam);
  function encode(prompt: string | readonly number[]): EncodedPrompt {
    if (prompt.length === 0) throw badField(inputParam, 'it is empty');
    if (typeof prompt === 'string') return encoder.text(prompt, false);
    checkTokenIds(inputParam, prompt, context.rules.vocabulary);
    return encoder.ids(prompt);
  }
  return { prompts: prompts.map(encode), generation: {}, reply: { format: 'text', stop } };
}

/** Everything but the prompt and its length limit that decides the answer's tokens. */
function memoSettings({ grammar, ...generation }: Work['generation'], reply: Work['reply']): string {
  const settings = { ...generation, predictedIds: undefined };
  const unused = { temperature: undefined, topP: undefined, topK: undefined, minP: undefined, seed: undefined };
  return JSON.stringify([settings.temperature ? settings : { ...settings, ...unused }, grammar?.key, reply]);
}

export async function prepareWork(request: ParsedRequest, context: WorkContext): Promise<Work> {
  const { rules } = context;
  const { input, sampling, logprobs, echo, samples = 1, maxTokens = Infinity } = request;
  checkTokenIds('logit_bias', Object.keys(sampling.logitBias ?? {}).map(Number), rules.vocabulary);
  if ('prompts' in input && input.prompts.length * samples > MAX_CHOICES) {
    throw badField(request.inputParam, `a request may ask for at most ${MAX_CHOICES} choices, over all its prompts`);
  }
  const reading =
    'prompts' in input ? readPrompts(input, request, context) : await readConversation(input, request, context);
  if (
    echo &&
    sum(reading.prompts.map(({ ids }) => ids.length)) * samples * (1 + (logprobs ?? 0)) > MAX_ECHOED_ENTRIES
  ) {
    throw badField(
      'echo',
      `at most ${MAX_ECHOED_ENTRIES} tokens can be repeated, their likeliest alternatives included`,
    );
  }

  const { temperature = rules.defaults.temperature, topP = rules.defaults.topP } = sampling;
  const generation = { ...sampling, temperature, topP, logprobs, ...reading.generation };
  const settings = memoSettings(generation, reading.reply);
  const prompts = reading.prompts.map((prompt) => {
    const maxNew = Math.min(maxTokens, rules.maxTokens, rules.context - prompt.ids.length);
    // Two pictures of one size have the same ids.
    const pictures = prompt.images?.map(({ hash }) => hash).join() ?? '';
    const memoKey = createHash('sha256').update(`${maxNew} ${settings}${pictures}`).update(prompt.ids).digest('base64');
    return { ...prompt, maxNew, memoKey: isRepeatable(generation) && !echo ? memoKey : undefined };
  });
  const prediction =
    request.prediction === undefined
      ? undefined
      : Uint32Array.from(context.tokenizer.encode(request.prediction, false, rules.context));
  return { prompts, samples, generation, reply: reading.reply, echo, prediction, historyKey: reading.historyKey };
}
