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
import { Marker } from '../model/stop-ids.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { ImageReader } from '../model/vision/image-reader.js';
import type { PromptImage } from '../model/vision/picture.js';
import type { ReplyOptions } from './reply.js';

export interface Prompt {
  readonly ids: readonly number[];
  readonly images?: readonly PromptImage[];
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

export interface ChatPromptOptions {
  /** Without it, an image is refused. */
  readonly images?: ImageReader;
  /** What a refusal calls the format. */
  readonly formatName?: string;
}

/** As `chatPrompt`, with the request's images, and the grammar that enforces its format and tools. */
export async function enforcedChatPrompt(
  tokenizer: Tokenizer,
  request: object,
  warn: Warn,
  { images, formatName = 'responseFormat' }: ChatPromptOptions = {},
): Promise<Prompt> {
  const conversation = readChat(JSON.stringify(request));
  const rendered = renderConversation(conversation);
  const encode = (chat: RenderedChat): Prompt => renderedPrompt(tokenizer, chat);
  const prompt = images ? await images.encode(rendered, encode) : encode(rendered);
  const demand = demandOf(conversation, rendered.thinking);
  const format = demand.format && { ...demand.format, param: formatName };
  const { grammar } = await planLeniently({ ...demand, format }, tokenizer, warn);
  const singleToolCall = !grammar && demand.parallelCalls === false;
  return { ...prompt, grammar, reply: { ...prompt.reply, singleToolCall } };
}

/** Marks where in a user's text the next image goes. */
const IMAGE_PLACE = '<image>';

/** A user's message. Its `images` are parts of a chat request, and those that the text has no place for come first. */
export function question(text: string, images: readonly object[] = []): { role: 'user'; content: string | object[] } {
  if (images.length === 0) {
    if (text.trim() === '') throw new UserError('the prompt is empty');
    return { role: 'user', content: text };
  }
  const pieces = text.split(IMAGE_PLACE);
  const leading = images.length - (pieces.length - 1);
  if (leading < 0) throw new UserError(`the text has ${IMAGE_PLACE} more often than there are images`);
  const rest = pieces.flatMap((piece, at) => [
    ...(at > 0 ? [images[leading + at - 1]] : []),
    { type: 'text', text: piece },
  ]);
  return { role: 'user', content: [...images.slice(0, leading), ...rest] };
}

/** A request's `predictedIds`: the predicted text, after the tokens that precede an answer so that lookup finds its start. */
export function predictedIds(
  tokenizer: Tokenizer,
  { ids, reply }: Prompt,
  prediction: string,
  context: number,
): number[] {
  const before = reply.thinking ? tokenizer.encode(`${Marker.open}response${Marker.sep}`, true) : ids.slice(-3);
  return [...before, ...tokenizer.encode(prediction, false, context)];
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
