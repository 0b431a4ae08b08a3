// Turns what a user typed into a prompt, and says how its answer is to be read.
import {
  demandOf,
  encodeChat,
  readChat,
  renderChat,
  renderConversation,
  type RenderedChat,
} from '../model/chat/index.js';
import {
  GrammarRefusal,
  planOutput,
  type OutputDemand,
  type OutputGrammar,
  type OutputPlan,
} from '../model/grammar/index.js';
import { messageOf, UserError } from '../support/errors.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { ReplyOptions } from './reply.js';

export interface Prompt {
  readonly ids: readonly number[];
  readonly boundaries?: readonly number[];
  readonly reply: ReplyOptions;
  readonly grammar?: OutputGrammar;
}

type Warn = (message: string) => void;

/** Special spellings in the text stay text. */
export const textPrompt = (tokenizer: Tokenizer, text: string): Prompt => idPrompt(tokenizer.encode(text, false));

export const idPrompt = (ids: readonly number[]): Prompt => ({ ids, reply: { format: 'text' } });

const renderedPrompt = (tokenizer: Tokenizer, rendered: RenderedChat): Prompt => ({
  ...encodeChat(tokenizer, rendered),
  reply: { format: 'chat', thinking: rendered.thinking },
});

/** `request` is an OpenAI chat request. */
export const chatPrompt = (tokenizer: Tokenizer, request: object): Prompt =>
  renderedPrompt(tokenizer, renderChat(JSON.stringify(request)));

/** A strict tool that cannot be enforced costs a warning and not the answer, since callers copy such tools from elsewhere. */
async function planLeniently(demand: OutputDemand, tokenizer: Tokenizer, warn: Warn): Promise<OutputPlan> {
  try {
    return await planOutput(demand, tokenizer);
  } catch (error) {
    const refused =
      error instanceof GrammarRefusal && demand.tools?.find(({ param, strict }) => strict && param === error.param);
    if (!refused) throw error;
    warn(`${messageOf(error)}; the tool ${refused.name} is not enforced`);
    const tools = demand.tools?.map((tool) => (tool === refused ? { ...tool, strict: false } : tool));
    return planLeniently({ ...demand, tools }, tokenizer, warn);
  }
}

/** As `chatPrompt`, with the grammar that enforces the request's format and tools. A refusal calls the format `formatName`. */
export async function enforcedChatPrompt(
  tokenizer: Tokenizer,
  request: object,
  warn: Warn,
  formatName = 'responseFormat',
): Promise<Prompt> {
  const conversation = readChat(JSON.stringify(request));
  const rendered = renderConversation(conversation);
  const prompt = renderedPrompt(tokenizer, rendered);
  const demand = demandOf(conversation, rendered.thinking);
  const format = demand.format && { ...demand.format, param: formatName };
  const { grammar } = await planLeniently({ ...demand, format }, tokenizer, warn);
  const singleToolCall = !grammar && demand.parallelCalls === false;
  return { ...prompt, grammar, reply: { ...prompt.reply, singleToolCall } };
}

/** A user's message. */
export function question(content: string): { role: 'user'; content: string } {
  if (content.trim() === '') throw new UserError('the prompt is empty');
  return { role: 'user', content };
}

/** Text or ids, to be continued or, with `chat`, answered. Ids are then a chat that is rendered already. */
export function commandPrompt(
  tokenizer: Tokenizer,
  given: string | readonly number[],
  { chat, reasoningEffort }: { readonly chat?: boolean; readonly reasoningEffort?: string },
): Prompt {
  if (!chat) return typeof given === 'string' ? textPrompt(tokenizer, given) : idPrompt(given);
  if (typeof given !== 'string') return { ids: given, reply: { format: 'chat', thinking: reasoningEffort !== 'none' } };
  return chatPrompt(tokenizer, { messages: [question(given)], reasoning_effort: reasoningEffort });
}
