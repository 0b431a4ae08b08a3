// Spells an answer as a chat completion, whole or in chunks. Reasoning goes in `reasoning_content`, as on Moonshot's API.
import type { ChatCompletion, ChatCompletionChunk } from 'openai/resources/chat/completions';
import type { ToolCall } from '../../../coordinator/reply.js';
import type { Tokenizer } from '../../../model/tokenizer.js';
import { joined, type Step } from '../../answers/steps.js';
import type { AnswerEvents, AnswerHead } from '../api.js';
import { choiceEvents, type ChoicesWire } from '../openai/choices.js';
import { scoredTokens } from '../openai/logprobs.js';

interface Reasoning {
  reasoning_content?: string;
}
type WholeChoice = Pick<ChatCompletion.Choice, 'message' | 'logprobs'> & { message: Reasoning };
type ChunkChoice = Pick<ChatCompletionChunk.Choice, 'delta' | 'logprobs'> & { delta: Reasoning };

const spellCall = ({ id, name, arguments: text }: ToolCall) =>
  ({ id, type: 'function', function: { name, arguments: text } }) as const;

const unlessEmpty = <Item>(items: Item[]): Item[] | undefined => (items.length > 0 ? items : undefined);

export function chatEvents(head: AnswerHead<ChoicesWire>, tokenizer: Tokenizer): AnswerEvents {
  function logprobsOf(steps: readonly Step[]): ChatCompletion.Choice.Logprobs | null {
    const content = scoredTokens(tokenizer, steps);
    return content.length > 0 ? { content, refusal: null } : null;
  }
  return choiceEvents(head, {
    idPrefix: 'chatcmpl',
    wholeObject: 'chat.completion',
    chunkObject: 'chat.completion.chunk',
    opening: { delta: { role: 'assistant', content: '' }, logprobs: null } satisfies ChunkChoice,
    empty: { delta: {}, logprobs: null } satisfies ChunkChoice,
    chunk: (step): ChunkChoice => ({
      delta: {
        content: step.content || undefined,
        reasoning_content: step.reasoning || undefined,
        tool_calls: unlessEmpty(step.toolCalls.map((call) => ({ index: call.index, ...spellCall(call) }))),
      },
      logprobs: logprobsOf([step]),
    }),
    whole: (steps): WholeChoice => ({
      message: {
        role: 'assistant',
        content: joined(steps, 'content'),
        reasoning_content: joined(steps, 'reasoning') || undefined,
        tool_calls: unlessEmpty(steps.flatMap((step) => step.toolCalls).map(spellCall)),
        refusal: null,
      },
      logprobs: logprobsOf(steps),
    }),
  });
}
