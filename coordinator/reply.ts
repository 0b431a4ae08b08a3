// The one place where generated tokens become text, reasoning and tool calls.
import { OutputParser, type FinishReason, type OutputDelta, type ToolCall } from '../model/chat/index.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { sum } from '../support/units.js';
import { StopStrings } from './stop-strings.js';
import type { GeneratedToken, StopWatch } from './types.js';

export type { FinishReason, ToolCall };

export interface ReplyOptions {
  /** `text` continues a plain prompt; `chat` reads an assistant's turn. */
  readonly format: 'text' | 'chat';
  /** Whether the chat prompt ends inside the `think` element. */
  readonly thinking?: boolean;
  /** The reply ends before the first of these in its content. Reasoning is not searched. */
  readonly stop?: readonly string[];
  /** Ends the reply at its first tool call. */
  readonly singleToolCall?: boolean;
}

/** What one token adds. It may add nothing, as a marker or the first half of a character does. */
export interface ReplyItem {
  readonly token: GeneratedToken;
  readonly content: string;
  readonly reasoning: string;
  readonly toolCalls: readonly ToolCall[];
  /** Set on the last item. */
  readonly finishReason?: FinishReason;
  /** The stop string that ended the reply, if one did. */
  readonly stopString?: string;
}

type Reading = Omit<ReplyItem, 'token'>;
type TokenReader = (token: GeneratedToken) => Reading;

function textReader(tokenizer: Tokenizer): TokenReader {
  const decoder = tokenizer.streamDecoder();
  return ({ id, finish }) => {
    const content = (tokenizer.stopIds.includes(id) ? '' : decoder.push(id)) + (finish ? decoder.flush() : '');
    return { content, reasoning: '', toolCalls: [], finishReason: finish };
  };
}

const textOf = (deltas: readonly OutputDelta[], kind: 'content' | 'reasoning'): string =>
  deltas.map((delta) => (delta.kind === kind ? delta.text : '')).join('');

function chatReader(tokenizer: Tokenizer, { thinking = false, singleToolCall }: ReplyOptions): TokenReader {
  const parser = new OutputParser(tokenizer, thinking);
  return ({ id, finish }) => {
    // A stop token should follow the closed message. Whatever comes instead, nothing more can be shown.
    const isLast = finish !== undefined || parser.isOver;
    const deltas = [...parser.push(id), ...(isLast ? parser.end() : [])];
    const toolCalls = deltas.flatMap((delta) =>
      delta.kind === 'toolCall'
        ? { index: delta.index, id: delta.id, name: delta.name, arguments: delta.arguments }
        : [],
    );
    const reading = { content: textOf(deltas, 'content'), reasoning: textOf(deltas, 'reasoning'), toolCalls };
    if (singleToolCall && toolCalls.length > 0) return { ...reading, finishReason: 'tool_calls' };
    return { ...reading, finishReason: isLast ? parser.finishReason : undefined };
  };
}

const readerOf = (tokenizer: Tokenizer, options: ReplyOptions): TokenReader =>
  options.format === 'chat' ? chatReader(tokenizer, options) : textReader(tokenizer);

/** Tells the engine where `streamReply` will end a reply before its stop token. Undefined if it never will. */
export function stopWatch(tokenizer: Tokenizer, options: ReplyOptions): StopWatch | undefined {
  if (!options.stop?.length && !options.singleToolCall) return undefined;
  const read = readerOf(tokenizer, options);
  const stops = new StopStrings(options.stop ?? []);
  /** The length of the content of each withheld token. */
  const lengths: number[] = [];
  return (id) => {
    const { content, toolCalls } = read({ id });
    stops.push(content, false);
    lengths.push(content.length);
    while (lengths.length > 0 && sum(lengths.slice(1)) >= stops.withheld) lengths.shift();
    const isSingleCall = options.singleToolCall === true && toolCalls.length > 0;
    return { ends: stops.stopped || isSingleCall, withheld: stops.stopped || !isSingleCall ? lengths.length : 0 };
  };
}

/** Yields one item for each token. When the reply ends before the generation does, as at a stop string, the generation is stopped. */
export async function* streamReply(
  generation: AsyncIterable<GeneratedToken> | Iterable<GeneratedToken>,
  tokenizer: Tokenizer,
  options: ReplyOptions,
): AsyncGenerator<ReplyItem, void, undefined> {
  const read = readerOf(tokenizer, options);
  const stops = new StopStrings(options.stop ?? []);
  for await (const token of generation) {
    const reading = read(token);
    const content = stops.push(reading.content, reading.finishReason !== undefined);
    const finishReason = stops.stopped ? 'stop' : reading.finishReason;
    yield { ...reading, token, content, finishReason, stopString: stops.stopString };
    // A generation that ends by itself is left to do so, which makes its stats final.
    if (finishReason && !token.finish) return;
  }
}
