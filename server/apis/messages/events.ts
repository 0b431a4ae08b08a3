// Spells an answer as one of Anthropic's messages, whole or as its stream of events.
import type * as Anthropic from '@anthropic-ai/sdk/resources/messages';
import type { Step, Usage } from '../../answers/steps.js';
import type { AnswerEvents, AnswerHead, ServerEvent } from '../api.js';
import { argumentsObject, Blocks, type Block, type BlockSpelling, type CallBlock } from '../blocks.js';
import { sealReasoning } from '../sealed-reasoning.js';
import { messagesError } from './error.js';
import type { MessagesWire } from './parse.js';

type Event = Anthropic.RawMessageStreamEvent;

const STOP_REASONS = { stop: 'end_turn', length: 'max_tokens', tool_calls: 'tool_use' } as const;

function endingOf(last?: Step): Anthropic.RawMessageDeltaEvent.Delta {
  const reason = last?.finishReason ? STOP_REASONS[last.finishReason] : null;
  const stop = last?.stopString;
  return {
    stop_reason: stop ? 'stop_sequence' : reason,
    stop_sequence: stop ?? null,
    stop_details: null,
    container: null,
  };
}

/** Anthropic's `input_tokens` leaves the cached ones out. */
function spellUsage({ promptTokens, cachedTokens, outputTokens, reasoningTokens }: Usage): Anthropic.Usage {
  // Clients take a final count of 0 for "unchanged", and would add the whole prompt to the cached tokens.
  const cached = Math.min(cachedTokens, promptTokens - 1);
  return {
    input_tokens: promptTokens - cached,
    cache_read_input_tokens: cached,
    cache_creation_input_tokens: 0,
    output_tokens: outputTokens,
    output_tokens_details: { thinking_tokens: reasoningTokens },
    cache_creation: null,
    server_tool_use: null,
    service_tier: null,
    inference_geo: null,
    speed: null,
  };
}

/** A call's `input` must be an object, so anything else that the model wrote is wrapped in one. */
const inputText = ({ call }: CallBlock): string =>
  argumentsObject(call) ? call.arguments : JSON.stringify({ INVALID_JSON: call.arguments });

/** Adds a member whose value is JSON text already. Parsing that text again would damage big integers and key order. */
const withRawMember = (object: object, key: string, text: string): string =>
  `${JSON.stringify({ ...object, [key]: undefined }).slice(0, -1)},"${key}":${text}}`;

function spellBlock(block: Block, { hidesThinking }: MessagesWire): Anthropic.ContentBlock {
  if (block.type === 'call') {
    const id = block.call.id.replace('call', 'toolu');
    return { type: 'tool_use', id, name: block.call.name, input: {}, caller: { type: 'direct' } };
  }
  const { text } = block;
  if (block.type === 'content') return { type: 'text', text, citations: null };
  return { type: 'thinking', thinking: hidesThinking ? '' : text, signature: text && sealReasoning(text) };
}

function blockSpelling(wire: MessagesWire): BlockSpelling<Event> {
  const start = (block: Block): Event => ({
    type: 'content_block_start',
    index: block.index,
    content_block: spellBlock(block, wire),
  });
  const change = ({ index }: Block, delta: Anthropic.RawContentBlockDelta): Event => ({
    type: 'content_block_delta',
    index,
    delta,
  });
  const stop = ({ index }: Block): Event => ({ type: 'content_block_stop', index });
  return {
    open: (block) => [start(block)],
    grow: (block, text) => [
      block.type === 'content'
        ? change(block, { type: 'text_delta', text })
        : change(block, { type: 'thinking_delta', thinking: wire.hidesThinking ? '' : text }),
    ],
    close: (block) =>
      block.type === 'content'
        ? [stop(block)]
        : [change(block, { type: 'signature_delta', signature: sealReasoning(block.text) }), stop(block)],
    call: (block) => [
      start(block),
      change(block, { type: 'input_json_delta', partial_json: inputText(block) }),
      stop(block),
    ],
  };
}

const named = (events: readonly Event[]): ServerEvent[] => events.map((data) => ({ name: data.type, data }));

export function messageEvents({ id, model, promptTokens, wire }: AnswerHead<MessagesWire>): AnswerEvents {
  const blocks = new Blocks(blockSpelling(wire));
  let last: Step | undefined;
  const message = (): Anthropic.Message => ({
    id: `msg_${id.slice(0, 24)}`,
    type: 'message',
    role: 'assistant',
    model,
    content: [],
    ...endingOf(last),
    diagnostics: null,
    usage: spellUsage(last?.usage ?? { promptTokens, cachedTokens: 0, outputTokens: 0, reasoningTokens: 0 }),
  });
  function blockText(block: Block): string {
    const spelled = spellBlock(block, wire);
    return block.type === 'call' ? withRawMember(spelled, 'input', inputText(block)) : JSON.stringify(spelled);
  }
  return {
    start: () => named([{ type: 'message_start', message: message() }]),
    step(step) {
      last = step;
      const events = blocks.push(step);
      if (!step.usage) return named(events);
      const usage = spellUsage(step.usage);
      return named([...events, { type: 'message_delta', delta: endingOf(step), usage }, { type: 'message_stop' }]);
    },
    fail: (refusal) => [{ name: 'error', data: messagesError(refusal) }],
    keepAlive: () => ({ name: 'ping', data: { type: 'ping' } }),
    whole: () => withRawMember(message(), 'content', `[${blocks.all.map(blockText).join(',')}]`),
  };
}
